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
	"github.com/fracgpu/fracgpu/internal/proc"
	"github.com/fracgpu/fracgpu/internal/vgpu"
)

// Ledger is the state of the host. One goroutine owns it.
type Ledger struct {
	config        *config.Config
	configProblem string
	conditions    []Warning
	diskErr       error
	host          Host
	onBus         []string // PCI addresses
	driver        vgpu.Status
	boot          string
	random        *rand.Rand

	cards    []*card // by index; the missing ones last
	byUUID   map[string]*card
	leases   []*lease
	byID     map[string]*lease
	requests []*request            // not yet answered, oldest first
	dying    map[proc.ID]time.Time // when each process that is being stopped gets its next KILL
	ended    []LeaseView           // the most recent, oldest first

	lively   bool // something waits or is being watched
	anyBound bool // a lease's processes could turn up on any card

	changed      bool           // room may have been freed since the queue was last served
	awaited      map[*card]bool // a request is refused once these have been looked at again
	troubledAt   uint64         // the event at which a step last failed
	queuePassAt  time.Time
	resetEndedAt time.Time
	reservations []reservation
	asking       *lease // whose turn it is

	now time.Time
	seq uint64 // counts events; it orders them where two could have the same time
	out Outcome
}

// New returns the ledger of a host in the given boot. The seed must be secret.
func New(settings *config.Config, stored Stored, boot string, seed [32]byte) *Ledger {
	l := &Ledger{
		config: settings, boot: boot, random: rand.New(rand.NewChaCha8(seed)),
		byUUID: map[string]*card{}, byID: map[string]*lease{}, dying: map[proc.ID]time.Time{}, awaited: map[*card]bool{},
	}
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

// Config returns the configuration in force.
func (l *Ledger) Config() *config.Config { return l.config }

// DriverVersion returns the version of the driver, or "".
func (l *Ledger) DriverVersion() string { return l.host.DriverVersion }

// Host is what is known of the host apart from its cards.
type Host struct {
	Surveyed      bool // every card that the driver lists has been heard from, or waited for long enough
	DriverVersion string
	Problem       Warning // why there are no cards, or fewer than the driver lists
}

func (h Host) apply(l *Ledger) {
	l.host = h
	if h.Surveyed && h.Problem.Code == "" {
		l.forgetReplacedCards()
	}
}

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
		c.forgetFailures()
		l.replacePending(c) // they were placed under the old rules
	}
	l.notify("config_loaded", nil, "the configuration was read again")
}
