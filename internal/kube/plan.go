package kube

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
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

// otherKeys lets a file of NVIDIA's hold all that is not ours to read.
type otherKeys struct{}

func (otherKeys) IgnoreOtherKeys() {}

type nvidiaConfig struct {
	otherKeys
	Flags struct {
		otherKeys
		MIGStrategy string `yaml:"migStrategy"`
	} `yaml:"flags"`
	Sharing struct {
		TimeSlicing replication `yaml:"timeSlicing"`
		MPS         replication `yaml:"mps"`
	} `yaml:"sharing"`
}

type replication struct {
	RenameByDefault bool         `yaml:"renameByDefault"`
	OneOnly         bool         `yaml:"failRequestsGreaterThanOne"`
	Resources       []replicated `yaml:"resources"`
}

type replicated struct {
	Name     string   `yaml:"name" required:"true"`
	Rename   string   `yaml:"rename"`
	Devices  []string `yaml:"devices"`
	Replicas int      `yaml:"replicas" required:"true"`
}

func (r replicated) Validate() error {
	if r.Replicas < 2 || r.Replicas > 256 {
		return errors.New("replicas must be between 2 and 256")
	}
	if qualified(r.Name) != gpuResource {
		return errors.New("name must be nvidia.com/gpu: replicas of MIG devices are not offered")
	}
	return nil
}

func qualified(name string) string {
	name = strings.ToLower(name)
	if name == "" || strings.Contains(name, "/") {
		return name
	}
	return "nvidia.com/" + name
}

func decodeFile(path string, target any) error {
	content, err := yamlfile.Read(path)
	if err == nil {
		if err = yamlfile.Decode(content, target); err != nil {
			err = fmt.Errorf("%s: %w", path, err)
		}
	}
	return err
}

func loadPlan(path, nvidiaPath string) (p plan, err error) {
	if err = decodeFile(path, &p); err == nil && nvidiaPath != "" {
		err = decodeFile(nvidiaPath, &p.nvidia)
	}
	if err != nil {
		return p, err
	}
	strategy := &p.nvidia.Flags.MIGStrategy
	*strategy = cmp.Or(strings.ToLower(*strategy), "mixed")
	sliced := slices.ContainsFunc(p.Offers, func(o cardOffer) bool { return o.Share.IsProfile() })
	switch {
	case !slices.Contains([]string{"none", "single", "mixed"}, *strategy):
		return p, fmt.Errorf("%s: migStrategy %q is not none, single or mixed", nvidiaPath, *strategy)
	case sliced && *strategy == "none":
		return p, errors.New("MIG profiles are offered, but migStrategy is none; make it single or mixed")
	case sliced && *strategy == "single" && slices.ContainsFunc(p.Offers, func(o cardOffer) bool { return o.Share != p.Offers[0].Share }):
		return p, errors.New("under migStrategy single every offer must be the same profile; make it mixed")
	}
	return p, nil
}

func (p plan) oneReplicaOnly() bool { return p.nvidia.Sharing.TimeSlicing.OneOnly }

// slot is one device that the kubelet is to be given.
type slot struct {
	id, resource     string
	share, isolation string
	card             *fracgpuv1.Gpu
}

func selects(names []string, card *fracgpuv1.Gpu) bool {
	facts := gpu.Card{Index: int(card.GetIndex()), UUID: card.GetUuid(), Model: card.GetModel()}
	return len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, "all") || facts.Is(name) || facts.IsModel(name) })
}

func (p plan) slots(cards []*fracgpuv1.Gpu) []slot {
	var all []slot
	for _, card := range cards {
		counts := map[string]int{}
		for _, o := range p.Offers {
			if card.GetUuid() == "" || !selects(o.GPUs, card) {
				continue
			}
			kind, count := p.shape(o, card)
			for range count {
				// The id says what the device is, so that a changed plan never takes an old lease for a new device.
				name := fmt.Sprintf("%.12s-%s-%.24s", card.GetUuid(), kind.isolation, kind.share)
				kind.id = fmt.Sprint(name, "-", counts[name])
				counts[name]++
				all = append(all, kind)
			}
		}
	}
	return all
}

// shape returns what an offer means on a card, and how many of it.
func (p plan) shape(o cardOffer, card *fracgpuv1.Gpu) (slot, int) {
	s := slot{resource: gpuResource, share: o.Share.String(), isolation: "hard", card: card}
	if name := o.Share.Profile; o.Share.IsProfile() {
		if p.nvidia.Flags.MIGStrategy == "mixed" {
			s.resource = "nvidia.com/mig-" + strings.ReplaceAll(s.share, "+", ".")
		}
		if i := slices.IndexFunc(card.GetProfiles(), func(have *fracgpuv1.Profile) bool { return have.GetName() == name.Instance().String() }); i >= 0 {
			return s, cmp.Or(o.Count, int(card.GetProfiles()[i].GetMaxCount())*(name.Slices/name.Compute))
		}
		return s, o.Count
	}
	for i, sharing := range []replication{p.nvidia.Sharing.MPS, p.nvidia.Sharing.TimeSlicing} {
		at := slices.IndexFunc(sharing.Resources, func(r replicated) bool { return selects(r.Devices, card) })
		if at < 0 {
			continue
		}
		r := sharing.Resources[at]
		if sharing.RenameByDefault {
			s.resource += ".shared"
		}
		s.resource = cmp.Or(qualified(r.Rename), s.resource)
		s.isolation = []string{"mps", "timeslice"}[i]
		s.share = strconv.FormatFloat(card.GetFraction()/float64(r.Replicas), 'f', -1, 64)
		if card.GetFraction() == 0 {
			s.share = fmt.Sprint(int(card.GetUsableMemoryMib())/r.Replicas, "MiB")
		}
		return s, r.Replicas
	}
	return s, 1
}
