package place

import (
	"errors"
	"fmt"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// Plan is a list of steps that are taken together or not at all.
type Plan []Step

// Step is one change to the cards.
type Step interface {
	// check reports why the step must not be taken on these cards.
	check(cards Cards) error
	// after returns the cards as the step leaves them.
	after(cards Cards) Cards
}

// Check reports the first step that would give something away twice, or take it from a lease that has it.
func (p Plan) Check(cards Cards) error {
	for _, step := range p {
		if err := step.check(cards); err != nil {
			return fmt.Errorf("%T: %w", step, err)
		}
		cards = step.after(cards)
	}
	return nil
}

// After returns the cards as the plan leaves them.
func (cards Cards) After(p Plan) Cards {
	for _, step := range p {
		cards = step.after(cards)
	}
	return cards
}

// Admits returns the steps that add an allocation.
func (p Plan) Admits() []Admit {
	var admits []Admit
	for _, step := range p {
		if admit, ok := step.(Admit); ok {
			admits = append(admits, admit)
		}
	}
	return admits
}

// changing returns the cards with one of them replaced by a changed copy. The copy shares the original's slices.
func (cards Cards) changing(uuid string, change func(*Card)) Cards {
	result := slices.Clone(cards)
	for i, c := range cards {
		if c.UUID == uuid {
			changed := *c
			change(&changed)
			result[i] = &changed
		}
	}
	return result
}

var (
	errNoCard     = errors.New("the card does not exist")
	errNoInstance = errors.New("the instance does not exist")
	errNotOurs    = errors.New("the instance is not the daemon's to change")
)

// changeableInstance finds an instance that the daemon may extend or destroy.
func (cards Cards) changeableInstance(uuid string, serial int) (*Card, *record.Instance, error) {
	c := cards.Find(uuid)
	if c == nil {
		return nil, nil, errNoCard
	}
	in := c.Instances.Find(serial)
	if in == nil {
		return nil, nil, errNoInstance
	}
	if in.Stage != record.Planned && (in.Foreign || c.Config.HandsOff) {
		return nil, nil, errNotOurs
	}
	return c, in, nil
}

// Destroy removes a warm instance.
type Destroy struct {
	Card   string
	Serial int
}

func (s Destroy) check(cards Cards) error {
	c, in, err := cards.changeableInstance(s.Card, s.Serial)
	if err != nil {
		return err
	}
	if c.isAllocated(in.Serial) || c.hasUnleasedIn(in) {
		return errors.New("the instance is in use")
	}
	return nil
}

func (s Destroy) after(cards Cards) Cards {
	return cards.changing(s.Card, func(c *Card) {
		c.Instances = slices.Clone(c.Instances)
		c.Instances.Find(s.Serial).PendingDestroy = true
	})
}

// Create makes a GPU instance.
type Create struct {
	Card     string
	Instance record.Instance
}

func (s Create) check(cards Cards) error {
	c := cards.Find(s.Card)
	switch {
	case c == nil:
		return errNoCard
	case c.Config.HandsOff:
		return errNotOurs
	case s.Instance.Serial <= c.LastSerial:
		return errors.New("the serial has been used")
	}
	for i := range c.Instances {
		if other := &c.Instances[i]; !other.PendingDestroy && other.Overlaps(&s.Instance) {
			return fmt.Errorf("the instance at slice %d is in the way", other.Start)
		}
	}
	return nil
}

func (s Create) after(cards Cards) Cards {
	return cards.changing(s.Card, func(c *Card) {
		c.Instances = append(slices.Clip(c.Instances), s.Instance)
		c.LastSerial = s.Instance.Serial
	})
}

// Extend adds a compute instance to a GPU instance.
type Extend struct {
	Card   string
	Serial int
	Slices int
}

func (s Extend) check(cards Cards) error {
	c, in, err := cards.changeableInstance(s.Card, s.Serial)
	if err != nil {
		return err
	}
	used := s.Slices
	for _, compute := range in.Computes {
		used += compute.Slices
	}
	if profile, _ := c.State.Profiles.ByID(in.ProfileID); used > profile.Name.Slices {
		return errors.New("the instance has too few compute slices")
	}
	return nil
}

func (s Extend) after(cards Cards) Cards {
	return cards.changing(s.Card, func(c *Card) {
		c.Instances = c.Instances.Clone()
		in := c.Instances.Find(s.Serial)
		in.Computes = append(in.Computes, record.Compute{Slices: s.Slices})
	})
}

// Admit gives an allocation to one of a request's leases.
type Admit struct {
	Replica    int
	Allocation Allocation
}

func (s Admit) check(cards Cards) error {
	added := s.Allocation
	c := cards.Find(added.Card)
	if c == nil {
		return errNoCard
	}
	if added.Instance != 0 {
		in := c.Instances.Find(added.Instance)
		if in == nil || in.PendingDestroy || added.ComputeIndex >= len(in.Computes) {
			return errNoInstance
		}
	}
	for _, other := range c.Allocations {
		if (other.Instance == 0) != (added.Instance == 0) {
			return errors.New("the card would need MIG both on and off")
		}
		if other.Instance == added.Instance && other.Isolation != added.Isolation {
			return errors.New("the device has shares of another kind")
		}
	}
	return kinds[added.Isolation].check(c, added)
}

func (s Admit) after(cards Cards) Cards {
	return cards.changing(s.Allocation.Card, func(c *Card) {
		c.Allocations = append(slices.Clip(c.Allocations), s.Allocation)
	})
}

// End ends a lease. Its room is free only once its processes are gone.
type End struct {
	Lease  string
	Reason record.EndReason
	Detail string
}

func (s End) check(cards Cards) error {
	isLive := func(a Allocation) bool { return a.Lease == s.Lease && !a.Ending }
	for _, c := range cards {
		if slices.ContainsFunc(c.Allocations, isLive) {
			return nil
		}
	}
	return fmt.Errorf("lease %s has no room to give up", s.Lease)
}

func (s End) after(cards Cards) Cards {
	for _, c := range cards {
		if !slices.ContainsFunc(c.Allocations, func(a Allocation) bool { return a.Lease == s.Lease }) {
			continue
		}
		cards = cards.changing(c.UUID, func(changed *Card) {
			changed.Allocations = slices.Clone(changed.Allocations)
			for i := range changed.Allocations {
				if changed.Allocations[i].Lease == s.Lease {
					changed.Allocations[i].Ending = true
				}
			}
		})
	}
	return cards
}
