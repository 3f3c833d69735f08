package work

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/fracgpu/fracgpu/sim/internal/control"
	"github.com/fracgpu/fracgpu/sim/internal/machine"
)

// contextMiB is what a context takes before its first allocation, where the card has no figure of its own.
const contextMiB = 256

// session is the state of one process that has loaded the stand-in libcuda.
type session struct {
	devices  []control.Device
	contexts map[int]*cudaContext // by device number
}

// Session answers that library, for the parent process, until its requests end.
// A request is a verb, a device's number and an amount. An answer is CUDA's result and any values. The first one answers cuInit.
func Session(requests io.Reader, answers io.Writer) {
	// These reach the whole process group, and are the parent's to act on.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1)
	devices, err := visible()
	fmt.Fprintln(answers, resultOf(err), len(devices))
	s := session{devices: devices, contexts: map[int]*cudaContext{}}
	if err != nil {
		return
	}
	lines := make(chan string)
	go func() {
		for scanner := bufio.NewScanner(requests); scanner.Scan(); {
			lines <- scanner.Text()
		}
		os.Exit(0) // also in the middle of a call that blocks
	}()
	for line := range lines {
		var verb string
		var number, amountMiB int
		_, _ = fmt.Sscan(line, &verb, &number, &amountMiB)
		values, failure := s.answer(verb, number, amountMiB)
		fmt.Fprintln(answers, resultOf(failure), values)
	}
}

func (s session) answer(verb string, number, amountMiB int) (values string, err error) {
	device, context := s.devices[number], s.contexts[number]
	switch verb {
	case "describe":
		_, digits, _ := strings.Cut(device.UUID, "-")
		return fmt.Sprintf("%s %d %d %d %s", strings.ReplaceAll(digits, "-", ""), device.TotalMiB, device.Major, device.Minor, device.Name), nil
	case "open":
		s.contexts[number], err = open(device, control.Open{MemoryMiB: cmp.Or(device.ContextMiB, contextMiB), ForParent: true})
	case "close":
		_, _ = context.change(control.Change{Destroy: true}) // one that has failed goes with its connection
		if !device.KeepsClients {
			context.close()
		}
	case "grow":
		err = context.grow(amountMiB)
	case "manage":
		_, err = context.change(control.Change{MoreManagedMiB: amountMiB})
	case "launch":
		_, err = context.change(control.Change{Launch: true})
	case "memory":
		totalMiB, freeMiB, err := context.memory()
		return fmt.Sprint(totalMiB, freeMiB), err
	}
	return "", err
}

// resultOf returns CUDA's number for an error, which has come over a socket as text.
func resultOf(err error) int {
	const illegalAddress, mpsServerNotReady, mpsClientTerminated = 700, 807, 810
	if err == nil {
		return 0
	}
	for words, result := range map[string]int{
		machine.ErrOutOfMemory.Error(): 2, machine.ErrBusy.Error(): 46, machine.ErrSystemNotReady.Error(): 802, errOffCard.Error(): 304,
		"illegal memory access": illegalAddress, "MPS server": mpsServerNotReady, "terminated": mpsClientTerminated,
	} {
		if strings.Contains(err.Error(), words) {
			return result
		}
	}
	return 100 // no device
}
