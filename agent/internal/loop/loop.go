// Package loop is the one goroutine that owns the ledger. It feeds it events and carries out what it decides.
package loop

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/agent/internal/family"
	"github.com/fracgpu/fracgpu/agent/internal/ledger"
	"github.com/fracgpu/fracgpu/agent/internal/store"
	"github.com/fracgpu/fracgpu/agent/internal/worker"
	"github.com/fracgpu/fracgpu/internal/cdi"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/mps"
)

// Events that arrive together share one write to disk.
const maxBatch = 128

// ErrStopped means that the daemon is shutting down.
var ErrStopped = errors.New("fracgpud is shutting down")

// Loop serialises all access to the ledger.
type Loop struct {
	Notices Broadcast

	inbox   chan func()
	stopped chan struct{}
	tickets atomic.Uint64
	config  atomic.Pointer[config.Config]
	host    worker.Host

	bound    chan struct{} // there are families to follow
	scanning sync.Mutex
	families family.Tracker

	// Only Run's goroutine touches the rest.
	ledger    *ledger.Ledger
	store     *store.Store
	devices   *cdi.Registry
	orders    map[string]chan<- ledger.Op
	callers   map[ledger.Ticket]chan<- ledger.Reply
	pending   ledger.Outcome // decided, but not yet stored or carried out
	reads     []func()
	diskErr   error
	appliedAt time.Time
}

// New returns a loop that is not running yet.
func New(book *ledger.Ledger, state *store.Store, host worker.Host) *Loop {
	devices := &cdi.Registry{Root: host.Root}
	live := map[string]bool{}
	for _, lease := range book.Leases() {
		live[lease.ID] = true
	}
	devices.WithdrawExcept(live)
	l := &Loop{
		host: host, devices: devices, appliedAt: time.Now(),
		inbox: make(chan func(), maxBatch), stopped: make(chan struct{}), bound: make(chan struct{}, 1), ledger: book, store: state,
		orders: map[string]chan<- ledger.Op{}, callers: map[ledger.Ticket]chan<- ledger.Reply{},
	}
	l.config.Store(book.Config())
	return l
}

// Config returns the configuration in force.
func (l *Loop) Config() *config.Config { return l.config.Load() }

// Run works until ctx ends. It leaves the cards as they are: running work outlives the daemon.
func (l *Loop) Run(ctx context.Context) {
	defer close(l.stopped)
	interval := l.ledger.TickInterval()
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			l.apply(ledger.Tick{})
		case task := <-l.inbox:
			task()
		}
		for taken := 1; taken < maxBatch && len(l.inbox) > 0; taken++ {
			(<-l.inbox)()
		}
		l.flush()
		if wanted := l.ledger.TickInterval(); wanted != interval {
			interval = wanted
			ticker.Reset(interval)
		}
	}
}

func (l *Loop) apply(event ledger.Event) {
	now := time.Now()
	// The monotonic clock is not set, and stands still while the host is suspended.
	if jump := now.Round(0).Sub(l.appliedAt.Round(0)) - now.Sub(l.appliedAt); jump.Abs() > 2*time.Second {
		l.pending.Add(l.ledger.Apply(now.Round(0), ledger.ClockJump{By: jump}))
	}
	l.appliedAt = now
	// Deadlines are stored as wall-clock times, so the monotonic reading is stripped.
	l.pending.Add(l.ledger.Apply(now.Round(0), event))
}

// flush stores what was decided, and only then acts on it. Changes that the disk refuses are tried again with the next ones.
func (l *Loop) flush() {
	outcome := l.pending
	l.pending = ledger.Outcome{}
	l.config.Store(l.ledger.Config())
	// A spec that a crash leaves without its lease is removed at the next start, so it need not wait for the disk.
	var publishing sync.WaitGroup
	if version := l.ledger.DriverVersion(); len(outcome.Published) > 0 {
		publishing.Go(func() { l.publish(outcome.Published, version) })
	}
	if !outcome.Changes.Empty() {
		l.commit(outcome.Changes)
	}
	for _, order := range outcome.Orders {
		l.dispatch(order)
	}
	for _, notice := range outcome.Notices {
		l.Notices.publish(notice)
	}
	for _, signal := range outcome.Signals {
		go l.host.Send(signal)
	}
	publishing.Wait()
	for _, id := range outcome.Withdrawn {
		l.devices.Withdraw(id)
	}
	for _, reply := range outcome.Replies {
		l.answer(reply)
	}
	for _, read := range l.reads {
		read()
	}
	l.reads = nil
	if l.ledger.AnyBound() && len(l.bound) == 0 {
		l.bound <- struct{}{}
	}
}

func (l *Loop) commit(changes ledger.Changes) {
	err := l.store.Commit(changes)
	if (err == nil) != (l.diskErr == nil) {
		slog.Warn("the state file's health changed", "writable", err == nil, "error", err)
		l.apply(ledger.Storage{Err: err})
	}
	if l.diskErr = err; err != nil {
		changes.Add(l.pending.Changes)
		l.pending.Changes = changes
	}
}

func (l *Loop) dispatch(order ledger.Order) {
	switch order.Op.(type) {
	case ledger.Look, ledger.Admit:
	default:
		if l.diskErr != nil { // the intent is not on disk, so the hardware must not change
			l.apply(ledger.Result{Card: order.Card, Err: fmt.Errorf("cannot write the state: %w; %w", l.diskErr, gpu.ErrNotCreated)})
			return
		}
	}
	l.orders[order.Card] <- order.Op
}

func (l *Loop) answer(reply ledger.Reply) {
	for _, lease := range reply.Leases {
		if _, unsaved := l.pending.Changes.Leases[lease.ID]; unsaved && l.diskErr != nil {
			reply = ledger.Reply{Ticket: reply.Ticket, Refusal: ledger.StorageRefusal(l.diskErr)}
			l.apply(ledger.Abandon{Ticket: reply.Ticket})
			break
		}
	}
	if caller, waiting := l.callers[reply.Ticket]; waiting {
		caller <- reply
		delete(l.callers, reply.Ticket)
	}
}

func (l *Loop) publish(leases []ledger.LeaseView, driverVersion string) {
	for _, lease := range leases {
		device := cdi.Device{Lease: lease.ID, UID: lease.Owner.UID, DriverVersion: driverVersion, Nodes: lease.Nodes(), Env: lease.Environment()}
		if pipes := device.Env[mps.PipeVariable]; pipes != "" {
			device.Folders = []string{pipes, "/dev/shm"} // an MPS client shares memory with its server
		}
		if err := l.devices.Publish(device); err != nil {
			slog.Warn("containers cannot use the lease", "lease", lease.ID, "error", err)
		}
	}
}

func (l *Loop) enqueue(task func()) {
	select {
	case l.inbox <- task:
	case <-l.stopped:
	}
}

// Post tells the ledger something.
func (l *Loop) Post(event ledger.Event) { l.enqueue(func() { l.apply(event) }) }

// Serve gives the ledger a card, and runs its worker until the loop stops.
func (l *Loop) Serve(w *worker.Worker, introduced func()) {
	ops := make(chan ledger.Op, 1) // a card has one order at a time, so the loop never waits here
	l.enqueue(func() {
		l.orders[w.Card().UUID] = ops
		l.apply(ledger.Found{Card: w.Card()})
	})
	for first := true; ; first = false {
		select {
		case <-l.stopped:
			return
		case op := <-ops:
			l.Post(w.Do(op))
		}
		if first {
			go w.Sample(func() time.Duration { return l.Config().Metrics.Interval.Duration }, l.Post, l.stopped)
			introduced()
		}
	}
}

// Call posts an event that the ledger answers, and waits. If ctx ends first, the ledger is told that the caller has gone.
func (l *Loop) Call(ctx context.Context, event func(ledger.Ticket) ledger.Event) ([]ledger.LeaseView, error) {
	ticket, answer := ledger.Ticket(l.tickets.Add(1)), make(chan ledger.Reply, 1)
	l.enqueue(func() {
		l.callers[ticket] = answer
		l.apply(event(ticket))
	})
	select {
	case <-l.stopped:
		return nil, ErrStopped
	case <-ctx.Done():
	case reply := <-answer:
		if reply.Refusal != nil {
			return nil, reply.Refusal
		} else if ctx.Err() == nil {
			return reply.Leases, nil
		}
	}
	l.enqueue(func() {
		delete(l.callers, ticket)
		l.apply(ledger.Abandon{Ticket: ticket})
	})
	return nil, ctx.Err()
}

// Read takes a snapshot of the ledger, after everything that was posted before.
func Read[Snapshot any](ctx context.Context, l *Loop, take func(*ledger.Ledger) Snapshot) (Snapshot, error) {
	taken := make(chan Snapshot, 1)
	l.enqueue(func() { l.reads = append(l.reads, func() { taken <- take(l.ledger) }) })
	var none Snapshot
	select {
	case snapshot := <-taken:
		return snapshot, nil
	case <-l.stopped:
		return none, ErrStopped
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// Refresh has the cards looked at, and waits a moment for that. A slow card only leaves its own picture old.
func (l *Loop) Refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	since := time.Now().Round(0)
	l.Post(ledger.Refresh{})
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		time.Sleep(pause)
		if fresh, err := Read(ctx, l, func(book *ledger.Ledger) bool { return book.Fresh(since) }); fresh || err != nil {
			return
		}
	}
}
