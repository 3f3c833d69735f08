package nvml

import (
	"strings"

	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"
)

// Faults returns what the driver has reported since the last call, without waiting. Watching is false on a card that reports nothing.
func (m *Meter) Faults() (faults []Fault, watching bool) {
	m.Subscribe()
	const mostAtOnce = 64
	for taken := 0; m.events != nil && taken < mostAtOnce; taken++ {
		event, result := m.events.Wait(0)
		if result != gonvml.SUCCESS {
			if result != gonvml.ERROR_TIMEOUT {
				m.unsubscribe()
			}
			break
		}
		if m.isOfAnotherCard(event) {
			continue
		}
		fault := Fault{Instance: int(int32(event.GpuInstanceId))} // 0xFFFFFFFF is the whole card
		if event.EventType == gonvml.EventTypeXidCriticalError {
			fault.Xid = int(event.EventData)
		}
		faults = append(faults, fault)
	}
	return faults, m.events != nil
}

// isOfAnotherCard checks which device an event names. One of a MIG device counts as this card's.
func (m *Meter) isOfAnotherCard(event gonvml.EventData) bool {
	if event.Device == m.device.handle {
		return false
	}
	theirs, result := event.Device.GetUUID()
	ours, err := m.device.UUID()
	if result != gonvml.SUCCESS || err != nil {
		return err == nil // the card that it names does not answer, and this one does
	}
	return strings.HasPrefix(theirs, "GPU-") && theirs != ours
}

// Subscribe has the driver keep the card's faults for Faults. One that comes while nobody is subscribed is lost.
func (m *Meter) Subscribe() {
	if m.events != nil || m.declined {
		return
	}
	d := m.device
	supported, result := d.handle.GetSupportedEventTypes()
	wanted := supported & (gonvml.EventTypeXidCriticalError | gonvml.EventTypeDoubleBitEccError)
	m.declined = result == gonvml.ERROR_NOT_SUPPORTED || (result == gonvml.SUCCESS && wanted == 0)
	if result != gonvml.SUCCESS || m.declined {
		return
	}
	if set, result := d.library.nvml.EventSetCreate(); result == gonvml.SUCCESS {
		m.events = set
		if d.handle.RegisterEvents(wanted, set) != gonvml.SUCCESS {
			m.unsubscribe()
		}
	}
}

// unsubscribe lets go of the card until the next Subscribe. A monitoring client can keep the MIG mode from changing.
func (m *Meter) unsubscribe() {
	if m.events != nil {
		_, m.events = m.events.Free(), nil
	}
}
