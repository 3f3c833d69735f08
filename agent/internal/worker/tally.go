package worker

import (
	"maps"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

// tally counts the events of one kind that a card has shown.
type tally struct {
	total map[int]int
	seen  []sighting // within the window, oldest first
}

type sighting struct {
	event int
	at    time.Time
}

// see records an event. One that only goes on from the last sample is not new.
func (t *tally) see(event int, isNew bool) {
	t.seen = append(t.seen, sighting{event, time.Now()})
	if t.total == nil {
		t.total = map[int]int{}
	}
	if isNew {
		t.total[event]++
	}
}

// counts returns a copy for a sample, and forgets what has left the window.
func (t *tally) counts() *gpu.Tally {
	t.seen = slices.DeleteFunc(t.seen, func(s sighting) bool { return time.Since(s.at) > gpu.TallyWindow })
	counts := &gpu.Tally{Total: maps.Clone(t.total), Recent: map[int]int{}}
	for _, s := range t.seen {
		counts.Recent[s.event]++
	}
	return counts
}
