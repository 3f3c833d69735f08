// Package version holds the version of the programs.
package version

// Version is set by the Makefile at link time.
var Version = "devel"
