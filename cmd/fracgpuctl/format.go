package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
	"github.com/fracgpu/fracgpu/internal/calendar"
	"github.com/fracgpu/fracgpu/internal/share"
	"github.com/fracgpu/fracgpu/mps"
)

// reindent gives JSON a fixed spacing. protojson varies its own on purpose, which would break a grep.
func reindent(loose []byte, indent string) (string, error) {
	var tidy bytes.Buffer
	var err error
	if indent == "" {
		err = json.Compact(&tidy, loose)
	} else {
		err = json.Indent(&tidy, loose, "", indent)
	}
	return tidy.String(), err
}

func table(indent string, rows [][]string) string {
	var out strings.Builder
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(columns, indent+strings.Join(row, "\t"))
	}
	_ = columns.Flush()
	var trimmed strings.Builder
	for line := range strings.Lines(out.String()) {
		trimmed.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return trimmed.String()
}

func size(mib int32) string { return share.FormatSize(int(mib)) }

func shellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// leftOver reports whether a variable would lead a process to an earlier lease's MPS daemon or size.
func leftOver(name string, lease *fracgpuv1.Lease) bool {
	_, replaced := lease.GetEnv()[name]
	return !replaced && len(lease.GetEnv()) > 0 && slices.Contains([]string{
		"CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "FRACGPU_FRACTION", mps.ShmVariable,
	}, name)
}

// exports returns the lease's variables as lines for a POSIX shell.
func exports(lease *fracgpuv1.Lease) string { return exportsWith(lease, shellQuote) }

// exportsWith is exports for a reader that quotes values in its own way.
func exportsWith(lease *fracgpuv1.Lease, quote func(string) string) string {
	var out strings.Builder
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); leftOver(name, lease) {
			fmt.Fprintf(&out, "unset %s\n", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(lease.GetEnv())) {
		fmt.Fprintf(&out, "export %s=%s\n", name, quote(lease.GetEnv()[name]))
	}
	return out.String()
}

// shape names what a device is: its profile, or its size and isolation.
func shape(device *fracgpuv1.Device) string {
	switch device.GetIsolation() {
	case "mig":
		return device.GetProfile()
	case "whole":
		return "whole"
	}
	return size(device.GetMemoryMib()) + " " + device.GetIsolation()
}

// kindOf is shape for a line that gives the size itself.
func kindOf(device *fracgpuv1.Device) string {
	if device.GetIsolation() == "mig" {
		return device.GetProfile()
	}
	return device.GetIsolation()
}

func shapes(lease *fracgpuv1.Lease) string {
	if len(lease.GetDevices()) == 0 && lease.GetCount() > 1 {
		return fmt.Sprintf("%d x %s", lease.GetCount(), lease.GetShare())
	}
	if len(lease.GetDevices()) == 0 {
		return lease.GetShare()
	}
	if count := len(lease.GetDevices()); count > 1 {
		return fmt.Sprintf("%d x %s", count, shape(lease.GetDevices()[0]))
	}
	return shape(lease.GetDevices()[0])
}

func timeLeft(lease *fracgpuv1.Lease) string {
	if lease.GetState() == "queued" {
		return "-"
	}
	if lease.GetExpiresAt() == nil {
		return "never"
	}
	return "in " + share.FormatDuration(time.Until(lease.GetExpiresAt().AsTime()))
}

func describeExpiry(lease *fracgpuv1.Lease) string {
	if lease.GetExpiresAt() == nil {
		return "does not expire"
	}
	return fmt.Sprintf("expires %s (%s)", timeLeft(lease), lease.GetExpiresAt().AsTime().Local().Format("Jan 2 15:04 MST"))
}

func describeDevices(lease *fracgpuv1.Lease) string {
	var out strings.Builder
	for _, device := range lease.GetDevices() {
		fmt.Fprintf(&out, "  GPU %d (%s): %s, %s held by %s\n", device.GetGpu(), device.GetModel(),
			kindOf(device),
			size(device.GetMemoryMib()), device.GetLimitEnforcedBy())
		if device.GetBurstMib() > 0 {
			fmt.Fprintf(&out, "    up to %s while no other lease has that memory\n", size(device.GetBurstMib()))
		}
		if device.GetUuid() != "" {
			fmt.Fprintf(&out, "    %s\n", device.GetUuid())
		}
	}
	return out.String()
}

// describeTerms says when the lease may be taken back before its time.
func describeTerms(lease *fracgpuv1.Lease) string {
	terms := []string{"class " + lease.GetClass()}
	if lease.GetTeam() != "" {
		terms = append(terms, "team "+lease.GetTeam())
	}
	if lease.GetIdle() != nil {
		terms = append(terms, "reclaimed after "+share.FormatDuration(lease.GetIdle().AsDuration())+" idle")
	}
	if lease.GetYieldsAt() != nil {
		terms = append(terms, "in room that is booked from "+calendar.Format(lease.GetYieldsAt().AsTime().Local())+", and preempted just before")
	}
	if lease.GetBorrowing() {
		terms = append(terms, "borrowing from another team, and preempted if they need it")
	} else if !lease.GetPreemptible() {
		terms = append(terms, "never preempted")
	}
	return "  " + strings.Join(terms, ", ") + "\n"
}

func describeAlias(lease *fracgpuv1.Lease) string {
	if lease.GetCdiAlias() == "" {
		return ""
	}
	return "  containers: --device " + lease.GetCdiAlias() + "\n"
}
