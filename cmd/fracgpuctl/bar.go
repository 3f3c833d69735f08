package main

import (
	"math"
	"strings"

	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
)

// segment is a stretch of a card, in parts of the whole.
type segment struct {
	from, to float64
	label    string
	held     bool
}

// segments divides a card by its MIG instances, or else by the memory of its leases.
func (h host) segments(card *fracgpuv1.Gpu) []segment {
	var segments []segment
	for _, in := range card.GetInstances() {
		slices := float64(card.GetMemorySlices())
		s := segment{from: float64(in.GetStart()) / slices, to: float64(in.GetStart()+in.GetSize()) / slices, label: in.GetProfile() + " " + in.GetState()}
		if ids := in.GetLeaseIds(); len(ids) > 0 {
			s.label, s.held = in.GetProfile()+" "+h.leases[ids[0]].GetOwner(), true
		}
		segments = append(segments, s)
	}
	if card.GetMigEnabled() {
		return segments
	}
	edge := 0.0
	for lease, device := range h.sharesOn(card) {
		from := edge
		edge += float64(device.GetMemoryMib()) / float64(card.GetUsableMemoryMib())
		segments = append(segments, segment{from, edge, lease.GetOwner(), true})
	}
	return segments
}

// drawBar draws segments in ASCII: "#" is held, "-" is an instance that nobody holds, "." is free.
func drawBar(segments []segment, width int) string {
	width = max(width, 8)
	bar := []rune("|" + strings.Repeat(".", width-1) + "|")
	column := func(part float64) int { return min(int(math.Round(part*float64(width))), width) }
	for _, s := range segments {
		from, to := column(s.from), column(s.to)
		fill := "-"
		if s.held {
			fill = "#"
		}
		if to > from {
			label := s.label
			if len(label) >= to-from {
				label, _, _ = strings.Cut(label, " ")
			}
			copy(bar[from+1:to], []rune(label+" "+strings.Repeat(fill, width)))
			bar[from], bar[to] = '|', '|'
		}
	}
	return string(bar)
}

// meter draws a part of a whole.
func meter(part float64, width int) string {
	filled := 0
	if part > 0 {
		filled = min(int(math.Round(part*float64(width))), width)
	}
	return "[" + strings.Repeat("#", filled) + strings.Repeat(".", width-filled) + "]"
}
