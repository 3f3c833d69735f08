package record

import (
	"fmt"
	"time"
)

// State is everything but the history that outlives the daemon.
type State struct {
	Leases []Lease
	Cards  []Card
}

// Check reports records that contradict each other.
func (s State) Check() error {
	instances := map[string]Instances{}
	for _, card := range s.Cards {
		instances[card.UUID] = card.Instances
	}
	for _, lease := range s.Leases {
		for _, allocation := range lease.Allocations {
			if allocation.Instance == 0 {
				continue
			}
			in := instances[allocation.Card].Find(allocation.Instance)
			if in == nil || allocation.ComputeIndex >= len(in.Computes) {
				return fmt.Errorf("lease %s holds an instance that has no record", lease.ID)
			}
		}
	}
	return nil
}

// Changes are records to write in one transaction.
type Changes struct {
	Leases       map[string]*Lease // a nil lease is deleted
	Cards        map[string]Card
	History      []Event
	ForgetBefore time.Time // older history is deleted
}

// PutLease has the lease written, or deleted if it is nil.
func (c *Changes) PutLease(id string, lease *Lease) {
	if c.Leases == nil {
		c.Leases = map[string]*Lease{}
	}
	c.Leases[id] = lease
}

// PutCard has the card written.
func (c *Changes) PutCard(card Card) {
	if c.Cards == nil {
		c.Cards = map[string]Card{}
	}
	c.Cards[card.UUID] = card
}

// Add lays later changes over these.
func (c *Changes) Add(later Changes) {
	c.History = append(c.History, later.History...)
	if !later.ForgetBefore.IsZero() {
		c.ForgetBefore = later.ForgetBefore
	}
	for id, lease := range later.Leases {
		c.PutLease(id, lease)
	}
	for _, card := range later.Cards {
		c.PutCard(card)
	}
}

// Empty reports whether there is nothing to write.
func (c Changes) Empty() bool { return len(c.Leases)+len(c.Cards)+len(c.History) == 0 }
