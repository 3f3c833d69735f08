package metrics

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/agent/internal/explain"
	"github.com/fracgpu/fracgpu/agent/internal/ledger"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/nvml"
)

const driverVersionLabel = "DCGM_FI_DRIVER_VERSION"

// selectFields returns the fields to export, and the names in the counters file that NVML cannot supply.
func selectFields(counters []config.Counter) (selected []nvml.Field, unknown []string) {
	if counters == nil {
		return slices.DeleteFunc(slices.Clone(nvml.Fields), func(f nvml.Field) bool { return f.Extra }), nil
	}
	for _, counter := range counters {
		if i := slices.IndexFunc(nvml.Fields, func(f nvml.Field) bool { return f.Name == counter.Name }); i >= 0 && counter.Type != "label" {
			field := nvml.Fields[i]
			field.Counter = counter.Type == "counter"
			field.Help = cmp.Or(counter.Help, field.Help)
			selected = append(selected, field)
		} else if counter.Name != driverVersionLabel {
			unknown = append(unknown, counter.Name)
		}
	}
	return selected, unknown
}

// CheckCounters returns the warning about a configuration's counters file, which may be empty.
func CheckCounters(settings *config.Config) ledger.Condition {
	condition := ledger.Condition{Code: explain.FieldsUnavailable}
	if _, unknown := selectFields(settings.Metrics.Counters); len(unknown) > 0 {
		condition.Message = "metrics.counters_file names fields that fracgpu cannot supply: " + strings.Join(unknown, ", ")
	}
	return condition
}

func collectDCGM(out chan<- prometheus.Metric, s *snapshot, hostname string) {
	fields, _ := selectFields(s.counters)
	// A device's figures are a container's only when no other shares the device.
	users := map[string]record.Container{}
	for _, lease := range s.leases {
		for _, device := range lease.Devices {
			if device.EnforcedBy == record.ByHardware {
				users[device.Device] = lease.Container
			}
		}
	}
	for _, card := range s.host.Cards {
		if !card.Sampled {
			continue
		}
		labels := append(cardLabels(card), "pci_bus_id", card.BusID, "device", fmt.Sprint("nvidia", card.State.Minor), "modelName", card.Model,
			"Hostname", hostname, "hostname", hostname, // dcgm-exporter has had both spellings
			"DCGM_FI_DRIVER_VERSION", s.host.DriverVersion)
		supported := map[string]bool{}
		export := func(readings gpu.Readings, labels []string) {
			for _, field := range fields {
				kind := prometheus.GaugeValue
				if field.Counter {
					kind = prometheus.CounterValue
				}
				if value, measured := readings[field.Name]; measured {
					emit(out, field.Name, field.Help, kind, value, labels...)
					supported[field.Name] = true
				}
			}
		}
		readings := maps.Clone(card.Sample.Card)
		if card.VGPU {
			readings[gpu.FieldLicence] = flag(!card.State.Unlicensed)
		}
		export(readings, slices.Concat(labels, containerLabels(users[card.UUID])))
		for _, in := range card.State.Instances {
			profile, _ := card.State.Profiles.ByID(in.ProfileID)
			own := []string{"GPU_I_PROFILE", profile.Name.String(), "GPU_I_ID", strconv.Itoa(in.ID)}
			if len(in.Computes) == 1 {
				own = append(own, containerLabels(users[in.Computes[0].UUID])...)
			}
			export(instanceReadings(card, in, profile), slices.Concat(labels, own))
		}
		for _, field := range fields {
			gauge(out, "fracgpu_gpu_field_supported", "1 when the card, as it is now, measures the DCGM field.",
				flag(supported[field.Name]), append(cardLabels(card), "field", field.Name)...)
		}
	}
}

// instanceReadings takes an instance's memory from its processes, since asking the instance would mean holding its handle.
func instanceReadings(card ledger.CardView, in gpu.Instance, profile gpu.Profile) gpu.Readings {
	used := 0
	for _, process := range card.State.Processes {
		if slices.ContainsFunc(in.Computes, func(c gpu.Compute) bool { return c.UUID == process.Device }) {
			used += process.MemoryMiB
		}
	}
	readings := gpu.Readings{
		gpu.FieldMemoryTotal: float64(profile.MemoryMiB), gpu.FieldMemoryUsed: float64(used), gpu.FieldMemoryFree: float64(profile.MemoryMiB - used),
	}
	maps.Copy(readings, card.Sample.Instances[in.ID])
	return readings
}
