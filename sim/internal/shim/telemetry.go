package shim

import (
	"math"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/sim/internal/machine"
	"github.com/fracgpu/fracgpu/sim/internal/spec"
)

func init() {
	register(map[string]function{
		"nvmlDeviceGetTemperature":        sensor(func(c *call) machine.Code { return c.putNumber(2, c.card.Reading("temperature")) }),
		"nvmlDeviceGetPowerUsage":         sensor(func(c *call) machine.Code { return c.putNumber(1, 1000*c.card.Reading("power")) }),
		"nvmlDeviceGetClockInfo":          sensor(clockInfo),
		"nvmlDeviceGetUtilizationRates":   withoutMIG(func(c *call) machine.Code { return put(c, 1, uint32(c.card.Busy(nil)), uint32(c.card.Busy(nil)/2)) }),
		"nvmlDeviceGetEncoderUtilization": withoutMIG(func(c *call) machine.Code { return codecUse(c, c.card.Work().Video) }),
		"nvmlDeviceGetDecoderUtilization": withoutMIG(func(c *call) machine.Code { return codecUse(c, 0) }),
		"nvmlDeviceGetSamples":            withoutMIG(bufferedSamples),
		"nvmlDeviceGetProcessUtilization": withoutMIG(processUtilization),
		"nvmlDeviceGetFieldValues":        {on: onCard, answer: fieldValues},

		"nvmlGpmQueryDeviceSupport": {on: onCard, answer: gpmSupport},
		"nvmlGpmSampleAlloc":        {answer: func(c *call) machine.Code { return put(c, 0, c.Allocate()) }},
		"nvmlGpmSampleFree":         {answer: free},
		"nvmlGpmSampleGet":          {on: onCard, answer: func(c *call) machine.Code { return gpmSample(c, -1, c.args[1]) }},
		"nvmlGpmMigSampleGet":       {on: onCard, answer: func(c *call) machine.Code { return gpmSample(c, c.number(1), c.args[2]) }},
		"nvmlGpmMetricsGet":         {answer: gpmMetrics},

		"nvmlDeviceGetSupportedEventTypes": sensor(func(c *call) machine.Code { return put(c, 1, uint64(machine.EventXid|machine.EventECC)) }),
		"nvmlEventSetCreate":               {answer: func(c *call) machine.Code { return put(c, 0, c.Allocate()) }},
		"nvmlEventSetFree":                 {answer: free},
		"nvmlDeviceRegisterEvents":         sensor(registerEvents),
		"nvmlEventSetWait_v2":              {answer: waitForEvent},
	})
}

// sensor is a query that a vGPU cannot answer.
func sensor(answer func(*call) machine.Code) function {
	return function{on: onCard, answer: func(c *call) machine.Code {
		if c.card.VGPU {
			return machine.NotSupported
		}
		return answer(c)
	}}
}

func withoutMIG(answer func(*call) machine.Code) function {
	return sensor(func(c *call) machine.Code {
		if c.card.MIGEnabled {
			return machine.NotSupported
		}
		return answer(c)
	})
}

func clockInfo(c *call) machine.Code {
	const memoryClock = 2
	if c.number(1) == memoryClock {
		return c.putNumber(2, c.card.Reading("memory-clock"))
	}
	return c.putNumber(2, c.card.Reading("sm-clock"))
}

func codecUse(c *call, percent int) machine.Code {
	c.putNumber(1, percent)
	return c.putNumber(2, int(machine.SamplePeriod.Microseconds()))
}

// bufferedSamples gives the utilisation of one engine at each sample since a time.
func bufferedSamples(c *call) machine.Code {
	const gpu, encoder, decoder, unsignedInt = 1, 3, 4, 1
	type sample struct{ time, value uint64 }
	var samples []sample
	for _, taken := range c.card.Samples {
		percent, known := map[int]int{gpu: taken.Busy, encoder: taken.Video, decoder: 0}[c.number(1)]
		if !known {
			return machine.NotSupported
		}
		if at := uint64(taken.At.UnixMicro()); at > c.args[2] {
			samples = append(samples, sample{at, uint64(percent)})
		}
	}
	if len(samples) == 0 {
		return machine.NotFound
	}
	c.putNumber(3, unsignedInt)
	if c.args[5] == 0 {
		return c.putNumber(4, len(samples))
	}
	return putSized(c, 4, 5, samples[:min(len(samples), int(get[uint32](c, 4)))])
}

// processUtilization books the work of MPS clients to their server, as the MPS guide says.
func processUtilization(c *call) machine.Code {
	type sample struct {
		pid               uint32
		time              uint64
		sm, _, encoder, _ uint32
	}
	server := slices.IndexFunc(c.card.Contexts, func(context *machine.Context) bool { return context.MPSServer })
	var samples []sample
	for _, context := range c.card.Contexts {
		pid := context.Process.PID
		if context.MPSClient && server >= 0 && !c.card.Faults.ClientActivity {
			pid = c.card.Contexts[server].Process.PID
		}
		if work := context.CurrentWork(); work != (machine.Work{}) {
			samples = append(samples, sample{pid: uint32(pid), time: uint64(time.Now().UnixMicro()), sm: uint32(work.Busy), encoder: uint32(work.Video)})
		}
	}
	if faults, isCount := &c.card.Faults, c.args[1] == 0; faults.LateWorker && isCount && len(samples) > 1 {
		if faults.WorkerWasLate = !faults.WorkerWasLate; faults.WorkerWasLate {
			samples = samples[1:]
		}
	}
	if len(samples) == 0 {
		return machine.NotFound
	}
	return putSized(c, 2, 1, samples)
}

func fieldValues(c *call) machine.Code {
	type value struct {
		id, _  uint32
		_      [2]int64
		kind   uint32
		result machine.Code
		number uint64
	}
	const unsignedLongLong = 3
	values := readAt[value](c, c.args[2], min(c.number(1), 1024))
	for i := range values {
		number, known := c.card.Field(int(values[i].id))
		if values[i].kind, values[i].number, values[i].result = unsignedLongLong, uint64(number), machine.Success; !known {
			values[i].result = machine.NotSupported
		}
	}
	return put(c, 2, values...)
}

func free(c *call) machine.Code {
	delete(c.Objects, c.args[0])
	return machine.Success
}

func hasGPM(card *machine.Card) bool { return card.Architecture >= spec.Hopper && !card.VGPU }

func gpmSupport(c *call) machine.Code {
	if hasGPM(c.card) {
		return put(c, 1, uint32(1), 1)
	}
	return put(c, 1, uint32(1), 0)
}

func gpmSample(c *call, instance int, handle uint64) machine.Code {
	i := slices.IndexFunc(c.card.Instances, func(in *machine.Instance) bool { return in.ID == instance })
	sample := c.Objects[handle]
	switch {
	case !hasGPM(c.card):
		return machine.NotSupported
	case sample == nil || (instance >= 0 && i < 0):
		return machine.InvalidArgument
	case instance >= 0:
		sample.Busy = c.card.Busy(c.card.Instances[i])
	default:
		sample.Busy = c.card.Busy(nil)
	}
	sample.Taken = time.Now()
	return machine.Success
}

func gpmMetrics(c *call) machine.Code {
	type header struct {
		_, count      uint32
		first, second uint64
	}
	type metric struct {
		id    uint32
		_     machine.Code // stays at success
		value float64
		_     [3]uint64
	}
	const headerSize, tensor, memory = 24, 5, 10
	query := get[header](c, 0)
	first, second := c.Objects[query.first], c.Objects[query.second]
	if first == nil || second == nil || query.count > 477 {
		return machine.InvalidArgument
	}
	metrics := readAt[metric](c, c.args[0]+headerSize, int(query.count))
	for i := range metrics {
		switch m := &metrics[i]; {
		case second.Taken.Sub(first.Taken) <= 100*time.Millisecond:
			m.value = math.NaN()
		case m.id <= 2:
			m.value = float64(second.Busy)
		case m.id == tensor || m.id == memory:
			m.value = float64(second.Busy) / 2
		}
	}
	return writeAt(c, c.args[0]+headerSize, metrics...)
}

func registerEvents(c *call) machine.Code {
	set := c.Objects[c.args[2]]
	if set == nil {
		return machine.InvalidArgument
	}
	set.Watched, set.Mask = append(set.Watched, c.card), c.args[1]
	return machine.Success
}

func waitForEvent(c *call) machine.Code {
	for deadline := time.Now().Add(time.Duration(c.number(2)) * time.Millisecond); ; {
		set := c.Objects[c.args[0]]
		switch {
		case set == nil:
			return machine.InvalidArgument
		case len(set.Events) > 0:
			event := set.Events[0]
			set.Events = set.Events[1:]
			return put(c, 1, cardHandle(event.Card), event.Type, uint64(event.Xid), uint64(uint32(event.Instance))|math.MaxUint32<<32)
		case !time.Now().Before(deadline):
			return machine.Timeout
		}
		c.Unlock()
		time.Sleep(20 * time.Millisecond)
		c.Lock()
	}
}
