package kube

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/share"
	"github.com/fracgpu/fracgpu/internal/yamlfile"
)

const gpuResource = "nvidia.com/gpu"

// plan is what the cluster gets, and under which names.
type plan struct {
	Offers []cardOffer `yaml:"offers" required:"true"`
	nvidia nvidiaConfig
}

type cardOffer struct {
	GPUs  []string    `yaml:"gpus"` // by index, UUID or model; empty means all
	Share share.Share `yaml:"share" required:"true"`
	Count int         `yaml:"count"` // on each card; 0 means as many as it holds
}

func (o cardOffer) Validate() error {
	if !o.Share.IsProfile() && (o.Share.Cards != 1 || o.Count > 1) {
		return errors.New("share is a MIG profile or whole; NVIDIA's sharing section divides a whole card into replicas")
	}
	return nil
}

func loadPlan(opts Options) (p plan, err error) {
	content, err := yamlfile.Read(opts.Config)
	if err != nil {
		return p, err
	}
	if err := yamlfile.Decode(content, &p); err != nil {
		return p, fmt.Errorf("%s: %w", opts.Config, err)
	}
	if opts.NvidiaConfig != "" {
		if p.nvidia, err = loadNvidiaConfig(opts.NvidiaConfig, opts.NvidiaConfigName); err != nil {
			return p, err
		}
	}
	strategy := &p.nvidia.Flags.MIGStrategy
	*strategy = cmp.Or(strings.ToLower(*strategy), "mixed")
	sliced := slices.ContainsFunc(p.Offers, func(o cardOffer) bool { return o.Share.IsProfile() })
	switch {
	case !slices.Contains([]string{"none", "single", "mixed"}, *strategy):
		return p, fmt.Errorf("%s: migStrategy %q is not none, single or mixed", opts.NvidiaConfig, *strategy)
	case sliced && *strategy == "none":
		return p, errors.New("MIG profiles are offered, but migStrategy is none; make it single or mixed")
	case sliced && *strategy == "single" && slices.ContainsFunc(p.Offers, func(o cardOffer) bool { return o.Share != p.Offers[0].Share }):
		return p, errors.New("under migStrategy single every offer must be the same profile; make it mixed")
	}
	return p, nil
}

func (p plan) oneReplicaOnly() bool {
	oneOnly := p.nvidia.Sharing.TimeSlicing.OneOnly
	return oneOnly != nil && *oneOnly
}

// slot is one device that the kubelet is to be given.
type slot struct {
	id, resource     string
	share, isolation string
	card             *fracgpuv1.Gpu
	replicas         int // how many devices stand for this one MIG instance; 0 where it is not shared
}

func selects(names []string, card *fracgpuv1.Gpu) bool {
	facts := gpu.Card{Index: int(card.GetIndex()), UUID: card.GetUuid(), Model: card.GetModel()}
	return len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, "all") || facts.Is(name) || facts.IsModel(name) })
}

func (p plan) slots(cards []*fracgpuv1.Gpu) []slot {
	var all []slot
	sharing := newSharing(p.nvidia)
	for _, card := range cards {
		counts := map[string]int{}
		for _, o := range p.Offers {
			if card.GetUuid() == "" || !selects(o.GPUs, card) {
				continue
			}
			for _, s := range p.offered(o, card, sharing) {
				// The id says what the device is, so that a changed plan never takes an old lease for a new device.
				name := fmt.Sprintf("%.12s-%s-%.24s", card.GetUuid(), s.isolation, s.share)
				s.id = fmt.Sprint(name, "-", counts[name])
				counts[name]++
				all = append(all, s)
			}
		}
	}
	return all
}

// offered returns the slots that an offer comes to on a card.
func (p plan) offered(o cardOffer, card *fracgpuv1.Gpu, sharing *sharing) []slot {
	s := slot{resource: gpuResource, share: o.Share.String(), isolation: "hard", card: card}
	if !o.Share.IsProfile() {
		return sharing.divideCard(s)
	}
	if p.nvidia.Flags.MIGStrategy == "mixed" {
		s.resource = "nvidia.com/mig-" + strings.ReplaceAll(s.share, "+", ".")
	}
	name, count := o.Share.Profile, o.Count
	for _, profile := range card.GetProfiles() {
		if profile.GetName() == name.Instance().String() {
			count = cmp.Or(count, int(profile.GetMaxCount())*(name.Slices/name.Compute))
		}
	}
	var slots []slot
	for range count {
		slots = append(slots, sharing.replicateInstance(s))
	}
	return slots
}
