package ledger

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/life"
	"github.com/fracgpu/fracgpu/agent/internal/order"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/view"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/proc"
)

// process is one of a user's, on a card or not.
type process struct {
	gpu.Process
	lease    string
	root     proc.ID // the holder that it descends from, or itself
	isPaused bool
	isGreedy bool // it takes more than its lease is sure of
}

func (m *model) spawn(uid int, lease string) *process {
	pid := 1000 + m.next()
	id := proc.ID{PID: pid, Start: uint64(pid)}
	p := &process{Process: gpu.Process{ID: id, UID: uid, Command: "work", Lineage: []proc.ID{id}}, lease: lease, root: id}
	m.processes[pid] = p
	return p
}

func (m *model) living() []*process {
	var all []*process
	for _, pid := range slices.Sorted(maps.Keys(m.processes)) {
		if !m.dead[pid] {
			all = append(all, m.processes[pid])
		}
	}
	return all
}

// putOnCard has a process open its lease's first device, and reports whether that exists.
func (m *model) putOnCard(p *process, held view.Lease, memoryMiB int) bool {
	if held.State != lease.StateActive || !m.card(held.Devices[0].Card).has(held.Devices[0].Device) {
		return false
	}
	device := held.Devices[0]
	p.Card, p.Device, p.Key, p.MemoryMiB = device.Card, device.Device, held.Key, memoryMiB
	if device.Gated && device.Isolation == record.MIG && !held.IsBound() {
		p.Key = ""
	}
	c := m.card(device.Card)
	c.state.Processes = append(c.state.Processes, p.Process)
	return true
}

// startProcess runs a program on a lease. On a bound lease it is a child of the holder.
func (m *model) startProcess(t *rapid.T) {
	held := m.anyTarget(t)
	if m.promised[held.ID] == nil || held.State != lease.StateActive || held.Task != "" || m.dead[held.Holder.PID] || m.diskErr != nil {
		t.Skip("nothing can start there")
	}
	m.apply(Refresh{})
	if held.IsBound() && !held.Holder.Attached {
		holder := member(held.Owner.UID)
		holder.Process = held.Holder.ID
		if slices.ContainsFunc(m.living(), func(p *process) bool { return p.root == holder.Process && p.ID != p.root }) || m.isSharedHolder(held) {
			t.Skip("each replica has a process of its own")
		}
		m.apply(Attach{Ticket: Ticket(m.next()), Attachment: life.Attachment{Caller: holder, ID: held.ID}})
	}
	p := m.spawn(held.Owner.UID, held.ID)
	if held.IsBound() {
		p.root = held.Holder.ID
		p.Lineage = append(p.Lineage, p.root)
	}
	memoryMiB := 1
	if device := held.Devices[0]; device.Isolation.IsSoft() && oneIn(t, "greedy", 4) {
		p.isGreedy, memoryMiB = true, device.MemoryMiB+1000
	}
	if held.Devices[0].Limiter.Folder != "" && !oneIn(t, "sheds the limiter", 3) {
		p.LimitedFor = held.ID
	}
	held, _ = m.view().Lease(held.ID)
	// A process that no poll has seen before its lease ends is not surely the lease's, and is left alone.
	// A card that has been mended stays unread until the ledger tries it again.
	isUnread := func(c *fakeCard) bool { return m.broken[c] != nil || !m.cardInLedger(c).Answers() }
	isUnseen := held.State == lease.StateActive && isUnread(m.card(held.Devices[0].Card)) && !held.IsBound()
	if isUnseen || !m.putOnCard(p, held, memoryMiB) {
		m.exit(p.PID)
		return
	}
	t.Log("event:", m.now.Format(time.TimeOnly), "process", held.ID, p.PID, p.Device)
	m.card(p.Card).stubborn[p.PID] = rapid.Bool().Draw(t, "stubborn")
	if m.broken[m.card(p.Card)] != nil {
		m.scanFamilies() // no poll will see it
	}
	// A process that comes between the last poll and a move is a race that the daemon cannot win.
	m.settleBroken()
	m.apply(Refresh{})
	m.work(m.card(p.Card), nil)
	m.work(m.card(p.Card), nil)
}

// adopt starts work without a lease on the L4, and asks for a lease for it. Work that gets none is left alone, and then stops by itself.
func (m *model) adopt(t *rapid.T) {
	m.apply(Refresh{})
	m.settleBroken()
	c, r := m.cards[2], m.askFor(pick(t, "share", "whole", "6GiB", "1GiB")).Request
	if len(m.broken) > 0 || len(m.cardInLedger(c).Allocations) > 0 || len(c.state.Processes) > 0 {
		t.Skip("the card is in use")
	}
	r.Caller, r.Adopt = member(rapid.IntRange(1, 4).Draw(t, "uid")), true
	p := m.spawn(r.Caller.UID, "")
	p.Card, p.Device, p.MemoryMiB = c.facts.UUID, c.facts.UUID, 2000
	c.state.Processes = append(c.state.Processes, p.Process)
	m.apply(Refresh{})
	m.settle()
	if oneIn(t, "the disk fails", 6) {
		m.diskErr = errors.New("the disk is full")
	}
	reply := m.get(Ask{Ticket: Ticket(m.next()), Request: r})
	if m.signalled[p.PID] || (len(reply.Leases) > 0 && (r.Spec.Share.MemoryMiB == 1024 || len(reply.Leases[0].Devices[0].Processes) != 1)) {
		t.Fatalf("for %+v, %s got %+v", p, r.Spec.Describe(), reply)
	}
	if len(reply.Leases) == 0 {
		m.exit(p.PID)
		return
	}
	p.lease = reply.Leases[0].ID
	m.promise(reply.Leases[0])
}

func (m *model) isSharedHolder(held view.Lease) bool {
	return slices.ContainsFunc(m.everyLease(), func(other view.Lease) bool { return other.ID != held.ID && other.Holder.ID == held.Holder.ID })
}

// exitProcess lets a process exit, and with it the command that it is part of.
func (m *model) exitProcess(t *rapid.T) {
	living := slices.DeleteFunc(m.living(), func(p *process) bool { return p.Command == "supervisor" })
	if len(living) == 0 {
		t.Skip("nothing runs")
	}
	root := living[rapid.IntRange(0, len(living)-1).Draw(t, "process")].root
	for _, p := range living {
		if p.root == root {
			m.exit(p.PID)
		}
	}
	if rapid.Bool().Draw(t, "is noticed") {
		m.scanFamilies()
	}
}

// scanFamilies does what package family does: it reports the families that have changed.
func (m *model) scanFamilies() {
	var changed Families
	bindings := m.view().Bindings().Leases
	gone := SupervisorsGone{}
	for id, supervisor := range m.view().Bindings().Supervisors {
		if m.dead[supervisor.PID] {
			gone[id] = supervisor
		}
	}
	if len(gone) > 0 {
		m.apply(gone)
	}
	maps.DeleteFunc(m.reported, func(id string, _ lease.Family) bool { _, isBound := bindings[id]; return !isBound })
	for _, id := range slices.Sorted(maps.Keys(bindings)) {
		b := bindings[id]
		family := lease.Family{Lease: id, Holder: b.Holder, Entered: b.Entered, Paused: b.Paused}
		for _, p := range m.living() {
			isDescendant := b.Holder.Attached && (p.root == b.Holder.ID || slices.Contains(b.Entered, p.root))
			if p.ID == b.Holder.ID || isDescendant || slices.Contains(b.Paused, p.ID) {
				family.Members = append(family.Members, lease.Member{ID: p.ID, UID: p.UID, Command: p.Command})
			}
		}
		if last, isKnown := m.reported[id]; !isKnown || !reflect.DeepEqual(last, family) {
			m.reported[id] = family
			changed = append(changed, family)
		}
	}
	if len(changed) > 0 {
		m.apply(changed)
	}
}

// checkpoint has the helper carry out its oldest order, or fail at it.
func (m *model) checkpoint(t *rapid.T) {
	if len(m.checkpoints) == 0 {
		t.Skip("the helper has no order")
	}
	var result order.CheckpointResult
	if oneIn(t, "fails", 3) {
		result.Problem = "it fails"
		if m.checkpoints[0].Resume {
			result.Fatal = oneIn(t, "fatal", 4)
			result.NotTried = !result.Fatal
		} else {
			result.NotTried = !m.hasPaused(m.checkpoints[0]) && oneIn(t, "not tried", 2)
		}
	}
	m.carryOutCheckpoint(result)
}

func (m *model) carryOutCheckpoint(result order.CheckpointResult) {
	next := m.checkpoints[0]
	m.checkpoints = m.checkpoints[1:]
	if result.Problem == "" {
		m.movePaused(next)
	} else if promised := m.promised[next.Lease]; promised != nil && next.Resume {
		promised.calledOff = true
		for _, s := range m.jobs {
			s.cancelled = s.cancelled || strings.HasPrefix(promised.Task, s.Job.ID)
		}
	}
	result.Lease = next.Lease
	m.apply(Checkpointed(result))
}

func (m *model) movePaused(next order.Checkpoint) {
	c := m.card(next.Card)
	if held, _ := m.view().Lease(next.Lease); held.End.Reason != "" {
		return
	}
	for _, one := range next.Processes {
		switch p := m.processes[one.PID]; {
		case m.dead[p.PID] || p.isPaused != next.Resume:
		case !next.Resume:
			p.isPaused = true
			c.exit(p.PID)
		case c.state.MIG:
			m.t.Fatalf("lease %s is restored onto a card with MIG on", next.Lease)
		default:
			p.isPaused = false
			c.state.Processes = append(c.state.Processes, p.Process)
		}
	}
}

func (m *model) hasPaused(next order.Checkpoint) bool {
	return slices.ContainsFunc(next.Processes, func(one record.PausedProcess) bool { return m.processes[one.PID].isPaused })
}
