package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/share"
	"github.com/fracgpu/fracgpu/internal/vgpu"
)

// HostView is the host at one moment. It shares nothing that the ledger will change.
type HostView struct {
	Host
	Driver   vgpu.Status
	HandsOff bool
	Waiting  int // requests
	Cards    []CardView
	Missing  []MissingCard
	Warnings []Warning
}

// Warning is something that an operator should look at. Its code is part of the API.
type Warning struct {
	Code    string
	Message string
	GPU     int // -1 for the host
}

// CardView is one card.
type CardView struct {
	gpu.Card
	State            gpu.State
	Mode             config.Mode
	Path, PathReason string
	Healthy, Drained bool
	Sample           gpu.Sample
	Sampled          bool // the sample is current
	SoftFreeMiB      int
	Instances        []InstanceView
	Free             map[share.Profile]int // how many more of each profile could be leased now
	Fits             []string
	Leases           []string
	Strays           []gpu.Process
}

// InstanceView is one GPU instance.
type InstanceView struct {
	Profile     share.Profile
	Start, Size int
	State       string
	UUIDs       []string
	Leases      []string
}

// Status describes the host.
func (l *Ledger) Status() HostView {
	view := HostView{Host: l.host, HandsOff: l.config.HandsOff, Warnings: l.warnings(), Driver: l.driver, Missing: l.missingCards()}
	if !l.hasCards() {
		view.Cards = l.awaitedCards()
	}
	for _, r := range l.rooms(notEnding) {
		card := r.view()
		card.Sample, card.Sampled = l.currentSample(r.card)
		view.Cards = append(view.Cards, card)
	}
	for _, r := range l.requests {
		if !r.placed() {
			view.Waiting++
		}
	}
	return view
}

func (r *room) view() CardView {
	view := CardView{
		Card: r.facts, State: r.state, Mode: r.mode, Healthy: r.unfitness() == "", Drained: r.Drained, Strays: r.strays,
		Free: map[share.Profile]int{}, Leases: r.leasesWhere(func(*hold) bool { return true }),
	}
	view.Path, view.PathReason = r.path()
	anyone := want{Spec: Spec{Isolation: Any, Count: 1}, uid: -1}
	view.Fits, view.SoftFreeMiB = rooms{r}.fits(anyone), r.largestSoftShare(anyone)
	for _, profile := range r.state.Profiles {
		anyone.Share = share.Share{Profile: profile.Name}
		view.Free[profile.Name] = r.count(anyone)
	}
	for _, in := range r.Instances {
		profile, _ := r.state.Profiles.ByID(in.ProfileID)
		instance := InstanceView{
			Profile: profile.Name, Start: in.Start, Size: in.Size, State: r.describeInstance(in),
			Leases: r.leasesWhere(func(h *hold) bool { return h.Instance == in.Serial }),
		}
		for _, unit := range in.Units {
			if unit.UUID != "" {
				instance.UUIDs = append(instance.UUIDs, unit.UUID)
			}
		}
		view.Instances = append(view.Instances, instance)
	}
	slices.SortStableFunc(view.Instances, func(a, b InstanceView) int { return cmp.Compare(a.Start, b.Start) })
	return view
}

func (c *card) leasesWhere(match func(*hold) bool) []string {
	var ids []string
	for _, h := range c.holds {
		if match(h) && h.lease.granted && !slices.Contains(ids, h.lease.ID) {
			ids = append(ids, h.lease.ID)
		}
	}
	return ids
}

func (c *card) describeInstance(in Instance) string {
	switch {
	case in.Doomed:
		return "destroying"
	case in.Stage != Built:
		return "creating"
	case c.holdsOn(in.Serial):
		return "leased"
	case in.Foreign:
		return "foreign"
	case c.fixed != nil:
		return "fixed"
	}
	return "warm"
}

func (l *Ledger) warnings() []Warning {
	all := slices.Clone(l.conditions)
	if problem := l.hostProblem(); problem.Code != "" {
		all = append(all, problem)
	}
	if l.diskErr != nil {
		all = append(all, Warning{"storage_error", StorageRefusal(l.diskErr).Message, -1})
	}
	if l.configProblem != "" {
		all = append(all, Warning{"config_refused", l.configProblem + "; the last good configuration stays", -1})
	}
	if b := l.newBudget(); b != nil && b.common < -slack && l.hasCards() {
		all = append(all, Warning{"guarantees_exceed_host", "the teams' guarantees add up to more GPUs than this host has", -1})
	}
	for _, override := range l.config.GPUs {
		matchesCard := slices.ContainsFunc(l.cards, func(c *card) bool {
			return override.Matches(c.facts) || override.Matches(gpu.Card{Index: -1, BusID: c.BusID})
		})
		matchesSlot := slices.ContainsFunc(l.onBus, func(address string) bool { return override.Matches(gpu.Card{Index: -1, BusID: address}) })
		if len(l.cards) > 0 && l.host.Surveyed && !matchesCard && !matchesSlot {
			all = append(all, Warning{"override_unused", "no card matches the override for " + strings.Join(override.Match, ", "), -1})
		}
	}
	for _, c := range l.cards {
		if c.present {
			all = append(all, c.warnings()...)
		}
	}
	for _, missing := range l.missingCards() {
		all = append(all, missing.warning())
	}
	return all
}

func (c *card) warnings() []Warning {
	var all []Warning
	warn := func(code, text string) {
		if text != "" {
			all = append(all, Warning{code, fmt.Sprintf("GPU %d %s", c.facts.Index, text), c.facts.Index})
		}
	}
	warn("card_unhealthy", c.unfitness())
	warn("setting_ignored", c.modeProblem)
	if c.state.Unlicensed {
		warn("unlicensed", "has no vGPU licence, so the driver throttles it; see `journalctl -u nvidia-gridd`")
	}
	if c.facts.Fraction == 0 {
		warn("fraction_unknown", "is a vGPU of a card that fracgpu does not know, so it is leased by size only; add the card to driver.parents")
	}
	warn("weak_protection", c.caveat)
	warn("layout_pending", c.layoutWait)
	for _, kind := range slices.Sorted(maps.Keys(c.troubles)) {
		warn(strings.ToLower(string(c.troubles[kind].reason)), c.troubles[kind].text)
	}
	if c.state.MIG != c.state.MIGPending && c.troubles[kindSwitch].reason != ReasonResetRequired {
		warn("mig_pending", fmt.Sprintf("has a change pending: MIG turns %s at its next reset or reboot", onOff(c.state.MIGPending)))
	}
	if on, decided := c.wantsMIG(); decided && on != c.state.MIG && c.config.HandsOff && c.seen > 0 {
		warn("setting_ignored", fmt.Sprintf("should have MIG %s, but hands-off forbids changing that", onOff(on)))
	}
	for _, in := range c.Instances {
		warn("instance_unhealthy", in.faultText())
		if in.Doomed {
			warn("instance_stuck", in.stuck.text)
		}
	}
	return all
}

// Summary describes the host in one line.
func (l *Ledger) Summary() string {
	cards := slices.DeleteFunc(slices.Clone(l.cards), func(c *card) bool { return !c.present })
	line := fmt.Sprintf("GPUs: %d, leases: %d, waiting: %d", len(cards), len(l.grantedLeases()), len(l.requests))
	if warnings := l.warnings(); len(warnings) > 0 {
		line += "; " + warnings[0].Message
	}
	return line
}
