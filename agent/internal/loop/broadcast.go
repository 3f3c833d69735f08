package loop

import (
	"log/slog"
	"sync"

	"github.com/fracgpu/fracgpu/agent/internal/ledger"
)

// backlog is how many notices a subscriber may fall behind by before it is cut off.
const backlog = 1024

// Broadcast hands each notice to the log and to every subscriber, without ever waiting for one.
type Broadcast struct {
	observers   []func(ledger.Notice)
	mutex       sync.Mutex
	subscribers map[chan *ledger.Notice]func(ledger.Notice) bool
}

// Observe has a quick function called with every notice. Call it before the loop runs.
func (b *Broadcast) Observe(observer func(ledger.Notice)) {
	b.observers = append(b.observers, observer)
}

// Subscribe returns the wanted notices from now on, to be read only. The channel is closed when its reader falls behind.
func (b *Broadcast) Subscribe(wanted func(ledger.Notice) bool) (notices <-chan *ledger.Notice, cancel func()) {
	channel := make(chan *ledger.Notice, backlog)
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.subscribers == nil {
		b.subscribers = map[chan *ledger.Notice]func(ledger.Notice) bool{}
	}
	b.subscribers[channel] = wanted
	return channel, func() {
		b.mutex.Lock()
		defer b.mutex.Unlock()
		delete(b.subscribers, channel)
	}
}

func (b *Broadcast) publish(notice ledger.Notice) {
	attributes := []any{"event", notice.Kind}
	if notice.Lease != "" {
		attributes = append(attributes, "lease", notice.Lease)
	}
	if notice.Owner.Name != "" {
		attributes = append(attributes, "owner", notice.Owner.Name)
	}
	slog.Info(notice.Message, attributes...)
	for _, observe := range b.observers {
		observe(notice)
	}

	b.mutex.Lock()
	defer b.mutex.Unlock()
	for channel, wanted := range b.subscribers {
		if !wanted(notice) {
			continue
		}
		select {
		case channel <- &notice:
		default:
			close(channel)
			delete(b.subscribers, channel)
		}
	}
}
