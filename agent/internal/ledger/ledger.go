// Package ledger is the door to the daemon's core, which touches nothing: no clock, lock, disk or driver.
//
// An Input goes in, and the ledger routes it to the package whose business it is. Then it reconciles: it has the leases moved on, the queue served,
// and each card asked for its next step. Recovery from a crash or a reboot is the same reconciling, and has no code of its own.
// A Journal stores what has changed before anything else gets out.
package ledger

import (
	"maps"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/card"
	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/agent/internal/enforce"
	"github.com/fracgpu/fracgpu/agent/internal/fair"
	"github.com/fracgpu/fracgpu/agent/internal/job"
	"github.com/fracgpu/fracgpu/agent/internal/live"
	"github.com/fracgpu/fracgpu/agent/internal/pause"
	"github.com/fracgpu/fracgpu/agent/internal/placing"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/queue"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/reserving"
	"github.com/fracgpu/fracgpu/agent/internal/serving"
	"github.com/fracgpu/fracgpu/agent/internal/view"
)

// Ledger ties the parts of the core together. One goroutine owns it.
type Ledger struct {
	state    *live.State
	queue    *queue.Queue
	jobs     *job.Book
	watchdog *enforce.Watchdog
	pauses   pause.Steps
	placer   placing.Placer
	keeper   *reserving.Keeper
	services serving.Board
	notes    view.Notes

	lastSeen     record.Sighting // of the daemon before this one
	reset        *ResetCard      // under way
	resetEndedAt time.Time
	anyBound     bool // a lease's processes could turn up on any card

	stored  storedCopies
	orders  []CardOrder
	replies []Reply
}

// New returns the ledger of a host in the given boot. The seed must be secret.
func New(settings *config.Config, stored record.State, boot string, seed [32]byte) *Ledger {
	l := &Ledger{state: live.New(settings, stored, boot, seed), watchdog: enforce.New(), pauses: pause.Steps{}, services: serving.Board{}, lastSeen: stored.LastSeen}
	l.queue = queue.New(l.state, stored.Waiters)
	l.jobs = job.NewBook(l.queue, stored.Jobs, stored.Tasks)
	l.placer = placing.Placer{Queue: l.queue, Jobs: l.jobs, Watchdog: l.watchdog}
	l.keeper = &reserving.Keeper{Queue: l.queue}
	l.stored = copiesOf(stored, maps.Collect(l.queue.Records(l.state)), l.jobs.Records())
	l.stored.reservations = l.state.Reservations.Records()
	return l
}

// View returns what reads the ledger.
func (l *Ledger) View() view.Reader {
	return view.Reader{State: l.state, Queue: l.queue, Book: l.jobs, Watchdog: l.watchdog, Keeper: l.keeper, Board: l.services, Notes: &l.notes}
}

// AnyBound reports whether there may be processes to follow.
func (l *Ledger) AnyBound() bool { return l.anyBound || len(l.jobs.Open())+len(l.services) > 0 }

// NeedsHoldings returns a Holdings that is to be filled from the history and applied, or nil. That is at the start, and when the rules that count the past have changed.
func (l *Ledger) NeedsHoldings() *Holdings {
	s, rules := l.state, &l.state.Config.Policy
	if s.Past != nil && s.Past.HalfLife == rules.UsageHalfLife.Duration && (s.Spending != nil || !rules.HasBudgets()) {
		return nil
	}
	held := &Holdings{past: fair.NewPast(rules.UsageHalfLife.Duration)}
	if rules.HasBudgets() {
		held.spending = policy.Spending{}
	}
	return held
}

// TickInterval returns how often the ledger needs a Tick, as things stand.
func (l *Ledger) TickInterval() time.Duration {
	s := l.state
	hasWatchedProcess := func(c *card.Card) bool { return len(c.State.Processes) > 0 && c.IsWatched() }
	if l.queue.IsPressing(s) || slices.ContainsFunc(s.Leases.All, (*live.Entry).IsLeaving) || slices.ContainsFunc(s.Cards.All, hasWatchedProcess) {
		return card.FastPollInterval
	}
	return time.Second
}
