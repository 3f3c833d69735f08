package ledger

import (
	"cmp"
	"slices"
	"time"
)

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

func (l *Ledger) collectChanges(cards []*card, leases []*lease) {
	for _, notice := range l.out.Notices {
		if slices.Contains(recorded, notice.Kind) && (l.diskErr == nil || notice.Held != nil) {
			l.out.Changes.History = append(l.out.Changes.History, notice)
			l.out.Changes.ForgetBefore = l.now.Add(-l.config.Policy.HistoryRetention.Duration)
		}
	}
	for _, le := range leases {
		if le.dirty && le.granted && l.byID[le.ID] == le {
			record := le.record()
			l.out.Changes.putLease(le.ID, &record)
			le.dirty = false
		}
	}
	for _, c := range cards {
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
