// Package ledger makes every decision of the daemon and touches nothing: no clock, lock, disk or driver.
//
// An event goes in. The ledger notes what it says, and then settles: it compares what should be with
// what the cards were last seen to hold, and asks for the next step on each. Recovery from a crash
// or a reboot is the same comparison, so it has no code of its own.
package ledger

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/internal/driver"
	"github.com/fracgpu/fracgpu/internal/proc"
)

// Ledger is the state of the host. One goroutine owns it.
type Ledger struct {
	config        *config.Config
	configProblem string
	conditions    []Warning
	diskErr       error
	host          Host
	driver        driver.Status
	boot          string
	random        *rand.Rand

	cards    []*card // by index; the missing ones last
	leases   []*lease
	byID     map[string]*lease
	requests []*request            // not yet answered, oldest first
	dying    map[proc.ID]time.Time // when each process that is being stopped gets its next KILL
	ended    []LeaseView           // the most recent, oldest first

	changed      bool // room may have been freed since the queue was last served
	queuePassAt  time.Time
	reservations []reservation
	asking       *lease // whose turn it is

	now time.Time
	seq uint64 // counts events; it orders them where two could have the same time
	out Outcome
}

// New returns the ledger of a host in the given boot. The seed must be secret.
func New(settings *config.Config, stored Stored, boot string, seed [32]byte) *Ledger {
	l := &Ledger{config: settings, boot: boot, random: rand.New(rand.NewChaCha8(seed)), byID: map[string]*lease{}, dying: map[proc.ID]time.Time{}}
	for _, record := range stored.Cards {
		c := l.cardFor(record.UUID)
		c.CardRecord = record
		c.Instances = cloneInstances(record.Instances)
	}
	slices.SortStableFunc(stored.Leases, func(a, b Lease) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	for _, record := range stored.Leases {
		// endSeq 1 asks for a look by this daemon before an ending lease's room is given away.
		le := &lease{Lease: record, granted: true, endSeq: 1, stats: record.Stats}
		l.add(le)
		l.attach(le, slices.Clone(record.Grants))
	}
	return l
}

// Event is something that the ledger is told.
type Event interface{ apply(*Ledger) }

// Outcome is what the caller of Apply must do: store, and only then the rest.
type Outcome struct {
	Changes Changes
	Orders  []Order
	Signals []Signal
	Replies []Reply
	Notices []Notice
	// Leases that containers can use from now on, and those that they no longer can.
	Published []LeaseView
	Withdrawn []string
}

// Add appends a later outcome.
func (o *Outcome) Add(later Outcome) {
	o.Changes.Add(later.Changes)
	o.Orders, o.Signals = append(o.Orders, later.Orders...), append(o.Signals, later.Signals...)
	o.Replies, o.Notices = append(o.Replies, later.Replies...), append(o.Notices, later.Notices...)
	o.Published, o.Withdrawn = append(o.Published, later.Published...), append(o.Withdrawn, later.Withdrawn...)
}

// Config returns the configuration in force.
func (l *Ledger) Config() *config.Config { return l.config }

// DriverVersion returns the version of the driver, or "".
func (l *Ledger) DriverVersion() string { return l.host.DriverVersion }

// Changes are records to write. A nil lease is one to delete.
type Changes struct {
	Leases       map[string]*Lease
	Cards        map[string]CardRecord
	History      []Notice
	ForgetBefore time.Time
}

// Notice is something that people may want to know. Some are kept on disk, as the history.
type Notice struct {
	Time    time.Time     `json:"time"`
	Kind    string        `json:"kind"`
	Lease   string        `json:"lease,omitempty"`
	Owner   User          `json:"owner,omitzero"`
	Message string        `json:"message"`
	Reason  string        `json:"reason,omitempty"` // of a refusal or an end
	Held    *Holding      `json:"held,omitempty"`   // at an end
	Waited  time.Duration `json:"-"`                // for a grant
}

// Apply takes one event.
func (l *Ledger) Apply(now time.Time, event Event) Outcome {
	l.now, l.out = now, Outcome{}
	l.seq++
	event.apply(l)
	l.settle()
	l.collectChanges()
	return l.out
}

func (l *Ledger) settle() {
	for _, c := range l.cards {
		l.watchForHang(c)
		l.recover(c)
	}
	for _, le := range slices.Clone(l.leases) {
		l.advance(le)
	}
	l.serveRequests()
	for _, c := range l.cards {
		l.tend(c)
	}
}

func (l *Ledger) collectChanges() {
	for _, notice := range l.out.Notices {
		if slices.Contains(recorded, notice.Kind) && (l.diskErr == nil || notice.Held != nil) {
			l.out.Changes.History = append(l.out.Changes.History, notice)
			l.out.Changes.ForgetBefore = l.now.Add(-l.config.Policy.HistoryRetention.Duration)
		}
	}
	for _, le := range l.leases {
		if le.dirty && le.granted {
			record := le.record()
			l.out.Changes.putLease(le.ID, &record)
			le.dirty = false
		}
	}
	for _, c := range l.cards {
		if c.dirty {
			record := c.CardRecord
			record.Instances = cloneInstances(record.Instances)
			l.out.Changes.putCard(record)
			c.dirty = false
		}
	}
}

func (c *Changes) putLease(id string, record *Lease) {
	if c.Leases == nil {
		c.Leases = map[string]*Lease{}
	}
	c.Leases[id] = record
}

func (c *Changes) putCard(record CardRecord) {
	if c.Cards == nil {
		c.Cards = map[string]CardRecord{}
	}
	c.Cards[record.UUID] = record
}

// Add lays later changes over these.
func (c *Changes) Add(later Changes) {
	c.History, c.ForgetBefore = append(c.History, later.History...), cmp.Or(later.ForgetBefore, c.ForgetBefore)
	for id, record := range later.Leases {
		c.putLease(id, record)
	}
	for _, record := range later.Cards {
		c.putCard(record)
	}
}

// Empty reports whether there is nothing to write.
func (c Changes) Empty() bool { return len(c.Leases)+len(c.Cards)+len(c.History) == 0 }

// notify returns the notice, which the caller may add to at once.
func (l *Ledger) notify(kind string, le *lease, message string) *Notice {
	notice := Notice{Time: l.now, Kind: kind, Message: message}
	if le != nil {
		notice.Lease, notice.Owner = le.ID, le.Owner
	}
	l.out.Notices = append(l.out.Notices, notice)
	return &l.out.Notices[len(l.out.Notices)-1]
}

// Tick tells the ledger that time has passed.
type Tick struct{}

func (Tick) apply(*Ledger) {}

// Host is what is known of the host apart from its cards.
type Host struct {
	Surveyed      bool // every card that the driver lists has been heard from, or waited for long enough
	DriverVersion string
	Problem       Warning // why there are no cards, or fewer than the driver lists
}

func (h Host) apply(l *Ledger) { l.host = h }

// Storage says that the state can no longer be written, or can again.
type Storage struct{ Err error }

func (e Storage) apply(l *Ledger) {
	if l.diskErr = e.Err; e.Err != nil {
		for _, r := range slices.Clone(l.requests) {
			l.turnDown(r, StorageRefusal(e.Err))
		}
	}
}

// Configured brings a new configuration, or the reason why the last good one stays.
type Configured struct {
	Config *config.Config
	Err    error
}

func (e Configured) apply(l *Ledger) {
	if e.Err != nil {
		l.configProblem = e.Err.Error()
		l.notify("config_refused", nil, l.configProblem)
		return
	}
	l.config, l.configProblem, l.changed = e.Config, "", true
	for _, c := range l.cards {
		c.configure(l.config)
		c.retryNow()
		l.replacePending(c) // they were placed under the old rules
	}
	l.notify("config_loaded", nil, "the configuration was read again")
}
