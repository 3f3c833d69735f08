version: "2"
run:
  build-tags: [cluster]
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nolintlint, unconvert, usestdlibvars, wastedassign]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [goimports]
  settings:
    goimports:
      local-prefixes: [github.com/fracgpu/fracgpu]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
