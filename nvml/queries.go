package nvml

import gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"

// query reads one thing of a card.
type query[Value any] func(*Device) (Value, gonvml.Return)

type integer interface {
	~int | ~int32 | ~uint8 | ~uint32 | ~uint64
}

// guard makes a query of a call, which an older driver may lack. Its name is what follows "nvmlDevice" in NVML's.
func guard[Value any](name string, call func(gonvml.Device) (Value, gonvml.Return)) query[Value] {
	symbol := "nvmlDevice" + name
	return func(d *Device) (Value, gonvml.Return) {
		if !d.library.has(symbol) {
			var nothing Value
			return nothing, gonvml.ERROR_FUNCTION_NOT_FOUND
		}
		return call(d.handle)
	}
}

// askPart reads the number that pick takes from a call's answer.
func askPart[Answer any, Number integer](name string, call func(gonvml.Device) (Answer, gonvml.Return), pick func(Answer) Number) query[float64] {
	return guard(name, func(d gonvml.Device) (float64, gonvml.Return) {
		answer, result := call(d)
		return float64(pick(answer)), result
	})
}

func ask[Number integer](name string, call func(gonvml.Device) (Number, gonvml.Return)) query[float64] {
	return askPart(name, call, func(number Number) Number { return number })
}

func askWith[Argument any, Number integer](name string, call func(gonvml.Device, Argument) (Number, gonvml.Return), argument Argument) query[float64] {
	return ask(name, func(d gonvml.Device) (Number, gonvml.Return) { return call(d, argument) })
}

// askPair reads what pick makes of a call's two answers.
func askPair[Number integer](name string, call func(gonvml.Device) (Number, Number, gonvml.Return), pick func(first, second Number) Number) query[float64] {
	return ask(name, func(d gonvml.Device) (Number, gonvml.Return) {
		first, second, result := call(d)
		return pick(first, second), result
	})
}

func askFirst[Number integer](name string, call func(gonvml.Device) (Number, Number, gonvml.Return)) query[float64] {
	return askPair(name, call, func(first, _ Number) Number { return first })
}

func askSecond[Number integer](name string, call func(gonvml.Device) (Number, Number, gonvml.Return)) query[float64] {
	return askPair(name, call, func(_, second Number) Number { return second })
}

func clock(kind gonvml.ClockType) query[float64] {
	return askWith("GetClockInfo", gonvml.Device.GetClockInfo, kind)
}

func utilization(pick func(gonvml.Utilization) uint32) query[float64] {
	return askPart("GetUtilizationRates", gonvml.Device.GetUtilizationRates, pick)
}

// valueID names one of NVML's field values. The scope picks a link, for a value that each link has.
type valueID struct{ id, scope uint32 }

func value(id uint32) []valueID { return []valueID{{id: id}} }
