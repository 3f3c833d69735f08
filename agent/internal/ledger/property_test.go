package ledger

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

func TestMain(m *testing.M) {
	// Seeded, so that CI is repeatable. -rapid.seed=0 explores.
	_ = flag.Set("rapid.seed", "20270105")
	_ = flag.Set("rapid.steps", "120")
	os.Exit(m.Run())
}

// chaos is a world, and what its clients have been promised.
type chaos struct {
	*world
	asked    map[Ticket]bool
	promised map[string]time.Time // lease id -> expiry
	jobs     map[int]string       // pid -> lease id
}

var chaosShares = []string{"1g.10gb", "1g.10gb", "1g.10gb+me", "1g.20gb", "2g.20gb", "3g.40gb", "1c.3g.40gb", "4g.40gb", "7g.80gb", "0.25", "0.6", "6GiB", "whole", "2"}

func TestNothingIsHeldTwiceLostOrLeaked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := &chaos{newWorld(t, "mig: {keep_warm: 20s}", "A100", "A100", "L4"), map[Ticket]bool{}, map[string]time.Time{}, map[int]string{}}
		anyCard := func(t *rapid.T) *fakeCard { return c.cards[rapid.IntRange(0, len(c.cards)-1).Draw(t, "card")] }
		anyLease := func(t *rapid.T) (LeaseView, bool) {
			ids := slices.Sorted(maps.Keys(c.promised))
			if len(ids) == 0 {
				return LeaseView{}, false
			}
			return c.ledger.Lease(ids[rapid.IntRange(0, len(ids)-1).Draw(t, "lease")])
		}
		ask := func(t *rapid.T) {
			ask := c.askFor(rapid.SampledFrom(chaosShares).Draw(t, "share"))
			ask.Caller, ask.Spec.Count = user(rapid.IntRange(1, 2).Draw(t, "uid")), rapid.SampledFrom([]int{1, 1, 1, 2}).Draw(t, "count")
			ask.Spec.Isolation = rapid.SampledFrom([]Isolation{Any, Any, Any, MPS, Timeslice}).Draw(t, "isolation")
			ask.TTL = time.Duration(rapid.SampledFrom([]int{20, 3600}).Draw(t, "ttl")) * time.Second
			c.asked[ask.Ticket] = true
			c.apply(ask)
		}
		step := func(t *rapid.T) { c.work(anyCard(t), nil) }
		t.Repeat(map[string]func(*rapid.T){
			"ask": ask, "ask again": ask, "step": step, "step again": step,
			"settle": func(*rapid.T) { c.settleWithoutTick() },
			"fault": func(t *rapid.T) {
				c.work(anyCard(t), rapid.SampledFrom([]error{gpu.ErrInUse, gpu.ErrLost, errors.New("unknown")}).Draw(t, "fault"))
			},
			"wait": func(t *rapid.T) {
				c.now = c.now.Add(time.Duration(rapid.IntRange(1, 20).Draw(t, "seconds")) * time.Second)
				c.apply(Tick{})
			},
			"abandon": func(*rapid.T) {
				for _, ticket := range slices.Sorted(maps.Keys(c.asked)) {
					delete(c.asked, ticket)
					c.apply(Abandon{ticket})
					break
				}
			},
			"release": func(t *rapid.T) {
				if lease, ok := anyLease(t); ok {
					delete(c.promised, lease.ID)
					c.release(lease.ID)
				}
			},
			"job": func(t *rapid.T) {
				if lease, ok := anyLease(t); ok && lease.State == StateActive && c.card(lease.Devices[0].Card).has(lease.Devices[0].Device) {
					pid := c.start(lease, 1)
					c.jobs[pid] = lease.ID
					c.card(lease.Devices[0].Card).stubborn[pid] = rapid.Bool().Draw(t, "stubborn")
				}
			},
			"intruder": func(t *rapid.T) { c.intrude(anyCard(t), rapid.IntRange(0, 6).Draw(t, "start")) },
			"crash": func(t *rapid.T) {
				if card := anyCard(t); card.order != nil && rapid.Bool().Draw(t, "the step took effect") {
					_ = c.perform(card, card.order, nil)
				}
				c.reportClashes()
				clear(c.asked)
				if rapid.IntRange(0, 3).Draw(t, "reboot") == 0 {
					c.reboot()
				} else {
					c.restart()
				}
			},
			"": func(*rapid.T) { c.check() },
		})
		c.drain()
	})
}

// settleWithoutTick checks that the cards' own news is enough to answer what can be answered.
func (c *chaos) settleWithoutTick() {
	c.settle()
	answered := len(c.replies)
	if c.apply(Tick{}); len(c.replies) > answered {
		c.t.Fatalf("an answer had to wait for the next tick")
	}
}

// intrude is another tool that makes an instance. One that copies the very shape and place that
// the daemon is building or destroying at that moment cannot be told from the daemon's own.
func (c *chaos) intrude(card *fakeCard, start int) {
	const oneSlice = 19
	for _, in := range c.ledger.cardFor(card.facts.UUID).Instances {
		if in.Stage != Planned && in.ProfileID == oneSlice && in.Start == start {
			return
		}
	}
	if id := c.next(); card.facts.MIGCapable && len(card.foreign) < 2 && card.create(id, oneSlice, start) {
		card.foreign[id] = true
		card.instance(oneSlice, start).Computes = []gpu.Compute{{Slices: 1, UUID: fmt.Sprint("MIG-", id)}}
	}
}

// reportClashes lets a build that has just run into its twin say so before a crash, for the same reason.
func (c *chaos) reportClashes() {
	for _, card := range c.cards {
		for {
			build, _ := card.order.(Build)
			if in := card.instance(build.ProfileID, build.Start); !build.New || in == nil || !card.foreign[in.ID] {
				break
			}
			c.work(card, nil)
		}
	}
}

func (c *chaos) check() {
	for _, ticket := range slices.Sorted(maps.Keys(c.asked)) {
		if reply, answered := c.replies[ticket]; answered {
			delete(c.asked, ticket)
			for _, lease := range reply.Leases {
				c.promised[lease.ID] = lease.Expires
			}
		}
	}
	for id, expires := range c.promised {
		if lease, _ := c.ledger.Lease(id); !c.now.Before(expires) {
			delete(c.promised, id)
		} else if lease.State != StateActive && lease.State != StateRestoring {
			c.t.Fatalf("acknowledged lease %s is %q", id, lease.State)
		}
	}
	c.checkDevices()
	c.checkDisk()
}

func (c *chaos) checkDevices() {
	holders, memory := map[string]DeviceView{}, map[string]int{}
	for _, lease := range c.ledger.Leases() {
		for _, device := range lease.Devices {
			if lease.State != StateActive {
				continue
			}
			if !c.card(device.Card).has(device.Device) {
				c.t.Fatalf("lease %s holds %s, which does not exist", lease.ID, device.Device)
			}
			soft := device.Isolation == MPS || device.Isolation == Timeslice
			if other, held := holders[device.Device]; held && (!soft || other.Isolation != device.Isolation) {
				c.t.Fatalf("%s is held twice", device.Device)
			}
			holders[device.Device] = device
			if memory[device.Device] += device.MemoryMiB; memory[device.Device] > c.card(device.Card).facts.UsableMiB {
				c.t.Fatalf("%s is oversubscribed", device.Device)
			}
			for _, process := range c.card(device.Card).state.Processes {
				if !soft && process.Device == device.Device && c.jobs[process.PID] != lease.ID {
					c.t.Fatalf("lease %s got %s while a process of %s still runs there", lease.ID, device.Device, c.jobs[process.PID])
				}
			}
		}
	}
	for _, signal := range c.killed {
		if _, live := c.promised[c.jobs[signal.Process.PID]]; live {
			c.t.Fatalf("pid %d of live lease %s was signalled", signal.Process.PID, c.jobs[signal.Process.PID])
		}
	}
	c.killed = nil
}

// checkDisk finds a change that was made without marking its record to be stored.
func (c *chaos) checkDisk() {
	for _, le := range c.ledger.leases {
		if want, _ := json.Marshal(le.record()); le.granted && string(want) != string(c.leaseDisk[le.ID]) {
			c.t.Fatalf("in memory: %s\non disk:   %s", want, c.leaseDisk[le.ID])
		}
	}
	for _, card := range c.ledger.cards {
		if want, _ := json.Marshal(card.CardRecord); len(card.Instances) > 0 && string(want) != string(c.cardDisk[card.UUID]) {
			c.t.Fatalf("in memory: %s\non disk:   %s", want, c.cardDisk[card.UUID])
		}
	}
}

// drain checks that every request gets its answer, and that nothing is left once all is released.
func (c *chaos) drain() {
	c.pass(time.Minute, time.Second)
	if c.check(); len(c.asked) > 0 {
		c.t.Fatalf("requests were never answered: %v", c.asked)
	}
	for _, card := range c.cards {
		card.state.Processes = nil
	}
	for _, lease := range c.ledger.Leases() {
		c.release(lease.ID)
	}
	c.pass(time.Minute, 5*time.Second)
	for _, card := range c.cards {
		for _, in := range card.state.Instances {
			if !card.foreign[in.ID] {
				c.t.Fatalf("%s is left with %+v", card.facts.UUID, in)
			}
		}
	}
	if len(c.leaseDisk) > 0 {
		c.t.Fatalf("leases are left: %s", c.leaseDisk)
	}
}
