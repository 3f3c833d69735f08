package loop

import (
	"log/slog"
	"sync"

	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// backlog is how many events a subscriber may fall behind by before it is cut off.
const backlog = 1024

// Broadcast hands each event to the log and to every subscriber, without ever waiting for one.
type Broadcast struct {
	observers   []func(record.Event)
	mutex       sync.Mutex
	subscribers map[chan *record.Event]func(record.Event) bool
}

// Observe has a quick function called with every event. Call it before the loop runs.
func (b *Broadcast) Observe(observer func(record.Event)) {
	b.observers = append(b.observers, observer)
}

// Subscribe returns the wanted events from now on, to be read only. The channel is closed when its reader falls behind.
func (b *Broadcast) Subscribe(wanted func(record.Event) bool) (events <-chan *record.Event, cancel func()) {
	channel := make(chan *record.Event, backlog)
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.subscribers == nil {
		b.subscribers = map[chan *record.Event]func(record.Event) bool{}
	}
	b.subscribers[channel] = wanted
	return channel, func() {
		b.mutex.Lock()
		defer b.mutex.Unlock()
		delete(b.subscribers, channel)
	}
}

func (b *Broadcast) publish(event record.Event) {
	attributes := []any{"event", event.Kind}
	if event.Lease != "" {
		attributes = append(attributes, "lease", event.Lease)
	}
	if event.Owner.Name != "" {
		attributes = append(attributes, "owner", event.Owner.Name)
	}
	slog.Info(event.Message, attributes...)
	for _, observe := range b.observers {
		observe(event)
	}

	b.mutex.Lock()
	defer b.mutex.Unlock()
	for channel, wanted := range b.subscribers {
		if !wanted(event) {
			continue
		}
		select {
		case channel <- &event:
		default:
			close(channel)
			delete(b.subscribers, channel)
		}
	}
}
