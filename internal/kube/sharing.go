package kube

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// replicaMark stands between a MIG instance's id and the number of one of its replicas.
const replicaMark = "::"

// sharing applies NVIDIA's sharing section to the devices of a host, in their order.
type sharing struct {
	config nvidiaConfig
	used   map[*replicated]int // how many devices each entry has had
}

func newSharing(config nvidiaConfig) *sharing {
	return &sharing{config: config, used: map[*replicated]int{}}
}

// take returns the name and the number of a device's replicas, or no replicas if the section has no entry for it.
func (s *sharing) take(section replication, device slot) (resource string, replicas int) {
	for i := range section.Resources {
		entry := &section.Resources[i]
		exhausted := entry.Devices.count > 0 && s.used[entry] == entry.Devices.count
		if qualified(entry.Name) != device.resource || exhausted || !Selects(entry.Devices.cards, device.card) {
			continue
		}
		s.used[entry]++
		resource = device.resource
		if section.RenameByDefault {
			resource += ".shared"
		}
		return cmp.Or(qualified(entry.Rename), resource), entry.Replicas
	}
	return device.resource, 0
}

// divideCard gives each replica of a whole card a share of its own.
func (s *sharing) divideCard(whole slot) []slot {
	part := whole
	part.isolation = "mps"
	resource, replicas := s.take(s.config.Sharing.MPS, whole)
	if replicas == 0 {
		part.isolation = "timeslice"
		resource, replicas = s.take(s.config.Sharing.TimeSlicing, whole)
	}
	if replicas <= 1 {
		whole.resource = resource
		return []slot{whole}
	}
	part.resource = resource
	part.share = strconv.FormatFloat(whole.card.GetFraction()/float64(replicas), 'f', -1, 64)
	if whole.card.GetFraction() == 0 {
		part.share = fmt.Sprint(int(whole.card.GetUsableMemoryMib())/replicas, "MiB")
	}
	return slices.Repeat([]slot{part}, replicas)
}

// replicateInstance lets several containers have one MIG instance, under one lease.
func (s *sharing) replicateInstance(instance slot) slot {
	instance.resource, instance.replicas = s.take(s.config.Sharing.TimeSlicing, instance)
	return instance
}

// devices returns what the kubelet is offered for a share.
func (h held) devices() []held {
	if h.replicas == 0 {
		return []held{h}
	}
	replicas := slices.Repeat([]held{h}, h.replicas)
	for i := range replicas {
		replicas[i].id = fmt.Sprint(h.id, replicaMark, i)
	}
	return replicas
}

// slotOf returns the id of the slot behind a device, and whether the device is a replica of it.
func slotOf(deviceID string) (id string, isReplica bool) {
	id, _, isReplica = strings.Cut(deviceID, replicaMark)
	return id, isReplica
}
