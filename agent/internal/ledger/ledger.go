// Package ledger is the state of the host. It touches nothing: no clock, lock, disk or driver.
//
// An Input goes in, and the ledger notes what it says. Then the ledger reconciles: it moves the leases on, serves the queue,
// and asks each card for its next step. Recovery from a crash or a reboot is the same reconciling, and has no code of its own.
package ledger

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/card"
	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/agent/internal/explain"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/proc"
	"github.com/fracgpu/fracgpu/internal/vgpu"
)

// Ledger is the state of the host. One goroutine owns it.
type Ledger struct {
	config        *config.Config
	configProblem string
	unknownNames  []string // in the configuration
	conditions    []explain.Warning
	unmetOffers   []string
	unmetOffersAt time.Time
	diskErr       error
	host          Host
	onBus         []string // PCI addresses
	driver        vgpu.Status
	boot          string
	random        *rand.Rand

	cards        []*card.Card // by index; the missing ones last
	byUUID       map[string]*card.Card
	storedCards  map[string]record.Card
	reset        *ResetCard // under way
	resetEndedAt time.Time

	entries  []*entry // oldest first
	byID     map[string]*entry
	ended    []LeaseView           // the most recent, oldest first
	nextKill map[proc.ID]time.Time // for each process that is being stopped
	unleased map[*card.Card]map[proc.ID]*unleasedUse
	anyBound bool // a lease's processes could turn up on any card

	requests     []*request          // not yet answered, oldest first
	roomChanged  bool                // since the queue was last served
	awaitedPolls map[*card.Card]bool // a request is refused only once these have been polled again
	refreshedAt  time.Time
	lastPass     *policy.Pass // for what it has set aside
	startedAt    time.Time    // when the queue was first served
	bookingTurn  int          // whose room is checked next

	jobs     map[string]*jobEntry
	openJobs []*jobEntry // those that have not finished, oldest first

	spending      policy.Spending // nil while no budget needs it
	budgetsWarned map[string]time.Time

	// What has been reconciled since the last Collect.
	allTouched     bool
	touchedCards   []*card.Card
	touchedEntries []*entry

	now time.Time
	seq uint64
	out Outcome
}

// New returns the ledger of a host in the given boot. The seed must be secret.
func New(settings *config.Config, stored record.State, boot string, seed [32]byte) *Ledger {
	l := &Ledger{
		config:        settings,
		boot:          boot,
		random:        rand.New(rand.NewChaCha8(seed)),
		byUUID:        map[string]*card.Card{},
		storedCards:   map[string]record.Card{},
		byID:          map[string]*entry{},
		nextKill:      map[proc.ID]time.Time{},
		unleased:      map[*card.Card]map[proc.ID]*unleasedUse{},
		jobs:          map[string]*jobEntry{},
		budgetsWarned: map[string]time.Time{},
		awaitedPolls:  map[*card.Card]bool{},
		lastPass:      &policy.Pass{},
	}
	for _, one := range stored.Cards {
		l.addCard(one)
	}
	oldestFirst := func(a, b record.Lease) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) }
	for _, one := range slices.SortedFunc(slices.Values(stored.Leases), oldestFirst) {
		l.load(one)
	}
	l.loadWaiters(stored.Waiters)
	l.loadJobs(stored.Jobs, stored.Tasks)
	return l
}

// Config returns the configuration in force.
func (l *Ledger) Config() *config.Config { return l.config }

// DriverVersion returns the version of the driver, or "".
func (l *Ledger) DriverVersion() string { return l.host.DriverVersion }

func (l *Ledger) moment() card.Moment { return card.Moment{Now: l.now, Seq: l.seq} }

func (l *Ledger) addCard(stored record.Card) *card.Card {
	c := card.New(stored, l.config)
	l.cards = append(l.cards, c)
	l.byUUID[c.UUID] = c
	l.storedCards[c.UUID] = stored
	return c
}

// cardFor returns the card that has the UUID, and adds it if it is not known.
func (l *Ledger) cardFor(uuid string) *card.Card {
	if c := l.byUUID[uuid]; c != nil {
		return c
	}
	return l.addCard(record.Card{UUID: uuid, Boot: l.boot})
}

func (l *Ledger) hasCards() bool { return len(l.cards) > 0 && l.cards[0].Present }
