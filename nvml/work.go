package nvml

import (
	"maps"
	"slices"
	"time"

	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"
)

// WorkInterval is how often NoteWork must be called for nothing to be missed, since the driver keeps only its latest samples.
const WorkInterval = 10 * time.Second

// work is what a card's engines have been seen to do since the last Measure.
type work struct {
	since     time.Time // of the last reading
	worked    bool
	workers   map[int]bool
	processes map[int]float64
}

func (w *work) handOver(sample *Sample) {
	sample.Worked, sample.Workers, sample.Processes = w.worked, slices.Sorted(maps.Keys(w.workers)), w.processes
	*w = work{since: w.since}
}

// NoteWork reads the driver's samples for the next Measure. A plain reading of utilisation covers a second at most, and so misses short work.
func (m *Meter) NoteWork() {
	since := uint64(m.work.since.UnixMicro())
	m.work.since = time.Now()
	m.noteProcesses(since)
	if !m.device.library.has("nvmlDeviceGetSamples") {
		return
	}
	for _, engine := range []gonvml.SamplingType{gonvml.GPU_UTILIZATION_SAMPLES, gonvml.ENC_UTILIZATION_SAMPLES, gonvml.DEC_UTILIZATION_SAMPLES} {
		kind, samples, result := m.device.handle.GetSamples(engine, since)
		if result == gonvml.ERROR_NOT_SUPPORTED && engine == gonvml.GPU_UTILIZATION_SAMPLES {
			return // with MIG on, it has none for any engine
		}
		m.work.worked = m.work.worked || (result == gonvml.SUCCESS && slices.ContainsFunc(samples, func(s gonvml.Sample) bool {
			return numberIn(gonvml.FieldValue{ValueType: uint32(kind), Value: s.SampleValue}) > 0
		}))
	}
}

func (m *Meter) noteProcesses(since uint64) {
	w := &m.work
	samples, result := m.device.readProcessSamples(since)
	if result != gonvml.SUCCESS && result != gonvml.ERROR_NOT_FOUND { // NOT_FOUND: nothing has computed
		w.processes = nil
		return
	}
	if w.workers == nil {
		w.workers = map[int]bool{}
	}
	sums, counts := map[int]float64{}, map[int]float64{}
	for _, s := range samples {
		if s.Pid == 0 {
			continue
		}
		sums[int(s.Pid)] += float64(s.SmUtil)
		counts[int(s.Pid)]++
		if s.SmUtil+s.MemUtil+s.EncUtil+s.DecUtil > 0 {
			w.worked, w.workers[int(s.Pid)] = true, true
		}
	}
	for pid := range sums {
		sums[pid] /= 100 * counts[pid]
	}
	w.processes = sums
}

// readProcessSamples asks again if a process has started to compute between go-nvml's two calls, of which the first only counts.
func (d *Device) readProcessSamples(since uint64) (samples []gonvml.ProcessUtilizationSample, result gonvml.Return) {
	const tries = 5
	for range tries {
		if samples, result = d.tryProcessSamples(since); result != gonvml.ERROR_INSUFFICIENT_SIZE {
			break
		}
	}
	return samples, result
}

// tryProcessSamples is needed because go-nvml cuts its buffer to the second call's count even if that is the larger, and so panics.
func (d *Device) tryProcessSamples(since uint64) (samples []gonvml.ProcessUtilizationSample, result gonvml.Return) {
	defer func() {
		if recover() != nil {
			samples, result = nil, gonvml.ERROR_INSUFFICIENT_SIZE
		}
	}()
	return d.handle.GetProcessUtilization(since)
}

// SampleSpan returns how far back the driver's samples of utilisation go.
func (d *Device) SampleSpan() time.Duration {
	if !d.library.has("nvmlDeviceGetSamples") {
		return 0
	}
	_, samples, result := d.handle.GetSamples(gonvml.GPU_UTILIZATION_SAMPLES, 0)
	var span time.Duration
	for _, sample := range samples {
		if result == gonvml.SUCCESS && sample.TimeStamp > 0 {
			span = max(span, time.Since(time.UnixMicro(int64(sample.TimeStamp))))
		}
	}
	return span
}
