package host

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/fracgpu/fracgpu/internal/proc"
	"github.com/fracgpu/fracgpu/internal/share"
	"github.com/fracgpu/fracgpu/sim/internal/control"
	"github.com/fracgpu/fracgpu/sim/internal/machine"
	"github.com/fracgpu/fracgpu/sim/internal/shim"
	"github.com/fracgpu/fracgpu/sim/internal/spec"
)

// fault is one thing that can be injected. It has either onCard, which runs under the machine's lock, or onHost.
type fault struct {
	usage, help string
	onCard      func(card *machine.Card, args []string) error
	onHost      func(h *host, args []string) error
}

func (f fault) name() string { return strings.Fields(f.usage)[0] }

func flag(usage, help string, set func(*machine.Faults)) fault {
	return fault{usage: usage, help: help, onCard: func(card *machine.Card, _ []string) error {
		set(&card.Faults)
		return nil
	}}
}

func faults() []fault {
	return append([]fault{
		flag("lost", "the card falls off the bus", func(f *machine.Faults) { f.Lost = true }),
		flag("hang", "every call to the card hangs", func(f *machine.Faults) {
			if f.Hang == nil {
				f.Hang = make(chan struct{})
			}
		}),
		flag("in-use", "a monitoring agent holds the card, so its MIG mode cannot change", func(f *machine.Faults) { f.InUse = true }),
		flag("reset-required", "a VM that cannot reset an Ampere card: a new MIG mode waits for a reboot", func(f *machine.Faults) { f.ResetRequired = true }),
		flag("leaked-handle", "destroying an instance stops half-way", func(f *machine.Faults) { f.LeakedHandle = true }),
		flag("display", "the card drives a display", func(f *machine.Faults) { f.Display = true }),
		flag("hide-profiles", "the driver lists MIG profiles only while MIG is on", func(f *machine.Faults) { f.HiddenProfiles = true }),
		{usage: "xid NUMBER", help: "the driver reports that Xid; 79 also takes the card off the bus", onCard: raiseXid},
		{usage: "instance-xid NUMBER ID", help: "the same, of one GPU instance", onCard: raiseXid},
		{usage: "ecc", help: "an uncorrectable ECC error, whose remapping waits for a reset", onCard: func(card *machine.Card, _ []string) error {
			card.Raise(machine.EventECC, 0, -1)
			return errors.Join(setReading(card, []string{"ecc-uncorrected", "1"}), setReading(card, []string{"remap-pending", "1"}))
		}},
		{usage: "reading NAME VALUE", help: "a sensor, such as temperature, power or sm-clock, shows that", onCard: setReading},
		{usage: "error FUNCTION", help: "the next call of that NVML function fails", onCard: failNext},
		{usage: "answer FUNCTION CODE", help: "every call of it does nothing and returns that code; 3 is not supported", onCard: forceAnswer},
		{usage: "compute-mode MODE", help: "an admin sets default, exclusive_process or prohibited", onCard: setComputeMode},
		flag("no-fabric-manager", "a card behind an NVSwitch cannot register, so CUDA does not start", func(f *machine.Faults) { f.NoFabricManager = true }),
		flag("opened-by-all", "CUDA opens the card in every process, which keeps it from being reset", func(f *machine.Faults) { f.OpenedByAll = true }),
		flag("keeps-clients", "a process holds its instance or MPS server until it exits, context or not", func(f *machine.Faults) { f.KeepsClients = true }),
		flag("hide-process-memory", "NVML gives no figure for a process's memory", func(f *machine.Faults) { f.HidesProcessMemory = true }),
		flag("mps-client-activity", "utilisation is reported for each MPS client, not for the server", func(f *machine.Faults) { f.ClientActivity = true }),
		flag("late-worker", "at every other reading of utilisation, a process starts to compute between the count and the list", func(f *machine.Faults) { f.LateWorker = true }),
		flag("shared-events", "the card's faults also reach those who watch other cards", func(f *machine.Faults) { f.SharedEvents = true }),
		flag("unlisted", "the card failed to start, and the driver leaves it out until a reboot", func(f *machine.Faults) { f.Unlisted = true }),
		{usage: "unplug", help: "PCI does not show the card either, also after a reboot", onCard: func(card *machine.Card, _ []string) error {
			card.Faults.Unlisted, card.Faults.Unplugged = true, true
			return card.WritePCI()
		}},
		{usage: "clear", help: "take those back", onCard: func(card *machine.Card, _ []string) error { card.Heal(); return card.WritePCI() }},

		flag("single-user-mps", "the driver's MPS has no multi-user mode", func(f *machine.Faults) { f.SingleUserMPS = true }),
		flag("other-mps-v3", "MPS v3 starts its server only for clients, writes Fault for FAULT, and refuses _ in names", func(f *machine.Faults) { f.OtherMPSv3 = true }),
		{usage: "mps-kill", help: "the MPS control daemon dies", onCard: signalMPS(syscall.SIGKILL)},
		{usage: "mps-hang", help: "it stops answering", onCard: signalMPS(syscall.SIGSTOP)},
		{usage: "mps-fault", help: "one of its clients has a fatal fault", onCard: signalMPS(syscall.SIGUSR1)},

		{usage: "instance PROFILE", help: "another tool turns MIG on and creates an instance", onCard: createInstance},
		{usage: "destroy-instances", help: "another tool destroys the card's idle instances", onCard: destroyInstances},
		{usage: "desktop", help: "a display server draws on every card, with 4 MiB", onHost: func(h *host, _ []string) error { return h.startDesktop() }},
		{usage: "plug CARD", help: "a card appears", onHost: plug},
		{usage: "load-driver", help: "someone installs and loads a driver", onHost: func(h *host, _ []string) error {
			h.Lock()
			defer h.Unlock()
			return h.loadDriver(h.driverOnOffer().version)
		}},
		{usage: "reboot", help: "GPU processes die, instances go, and a daemon from --daemon starts again",
			onHost: func(h *host, _ []string) error { return h.reboot() }},
		{usage: "kill-daemon", help: "kill -9 the daemon from --daemon", onHost: func(h *host, _ []string) error { h.killDaemon(); return nil }},
		{usage: "restart-daemon", help: "the same, and start a new one", onHost: func(h *host, _ []string) error { return h.restartDaemon() }},
	}, append(checkpointFaults(), systemFaults()...)...)
}

// FaultHelp lists the faults.
func FaultHelp() string {
	var help strings.Builder
	for _, f := range faults() {
		fmt.Fprintf(&help, "  %-23s %s\n", f.usage, f.help)
	}
	return help.String()
}

func (h *host) inject(injection control.Injection) error {
	i := slices.IndexFunc(faults(), func(f fault) bool { return f.name() == injection.Fault })
	if i < 0 {
		return fmt.Errorf("unknown fault %q; these exist:\n%s", injection.Fault, FaultHelp())
	}
	f, args := faults()[i], injection.Args
	wanted := len(strings.Fields(f.usage)) - 1
	if len(args) == wanted+1 && f.onCard != nil { // the card may also come last, without --gpu
		if index, err := strconv.ParseUint(args[wanted], 10, 16); err == nil {
			injection.GPU, args = int(index), args[:wanted]
		}
	}
	if len(args) != wanted {
		return fmt.Errorf("usage: fracgpu-sim inject %s", f.usage)
	}
	if f.onHost != nil {
		h.daemonLock.Lock()
		defer h.daemonLock.Unlock()
		return f.onHost(h, args)
	}
	h.Lock()
	defer h.Unlock()
	if injection.GPU >= len(h.Cards) {
		return fmt.Errorf("the host has no GPU %d", injection.GPU)
	}
	var errs []error
	for _, card := range h.Cards {
		if injection.GPU < 0 || injection.GPU == card.Index {
			errs = append(errs, f.onCard(card, args))
		}
	}
	return errors.Join(errs...)
}

// signalMPS signals the control daemons whose servers are on the card.
func signalMPS(signal syscall.Signal) func(*machine.Card, []string) error {
	return func(card *machine.Card, _ []string) error {
		for _, context := range card.Contexts {
			if line, _ := proc.Lineage(context.Process.PID); context.MPSServer && len(line) > 1 && line[1].PID != os.Getpid() {
				_ = line[1].Signal(signal)
			}
		}
		return nil
	}
}

func raiseXid(card *machine.Card, args []string) error {
	xid, err := strconv.Atoi(args[0])
	instance := -1
	if len(args) > 1 && err == nil {
		instance, err = strconv.Atoi(args[1])
	}
	if err == nil {
		card.Raise(machine.EventXid, xid, instance)
		card.Faults.Lost = card.Faults.Lost || xid == 79
	}
	return err
}

func setComputeMode(card *machine.Card, args []string) error {
	for mode, name := range machine.ComputeModes {
		if strings.EqualFold(name, args[0]) {
			card.ComputeMode = mode
			return nil
		}
	}
	return fmt.Errorf("%q is not default, exclusive_process or prohibited", args[0])
}

func setReading(card *machine.Card, args []string) error {
	value, err := strconv.ParseUint(args[1], 10, 31)
	if _, known := machine.DefaultReadings[args[0]]; !known || err != nil {
		return fmt.Errorf("give a whole number for one of %s", strings.Join(slices.Sorted(maps.Keys(machine.DefaultReadings)), ", "))
	}
	if card.Faults.Readings == nil {
		card.Faults.Readings = map[string]int{}
	}
	card.Faults.Readings[args[0]] = int(value)
	return nil
}

func checkFunction(name string) error {
	if !shim.Knows(name) {
		return fmt.Errorf("%q is not a simulated NVML function that takes a handle", name)
	}
	return nil
}

func failNext(card *machine.Card, args []string) error {
	if err := checkFunction(args[0]); err != nil {
		return err
	}
	if card.Faults.Failures == nil {
		card.Faults.Failures = map[string]int{}
	}
	card.Faults.Failures[args[0]]++
	return nil
}

func forceAnswer(card *machine.Card, args []string) error {
	if err := checkFunction(args[0]); err != nil {
		return err
	}
	code, err := strconv.ParseUint(args[1], 10, 16)
	if err != nil {
		return fmt.Errorf("%q is not the number of an NVML return code", args[1])
	}
	if card.Faults.Answers == nil {
		card.Faults.Answers = map[string]machine.Code{}
	}
	card.Faults.Answers[args[0]] = machine.Code(code)
	return nil
}

// DisplayServer is the name under which fracgpu-sim does nothing until it is signalled.
const DisplayServer = "Xorg"

func (h *host) startDesktop() error {
	const path, memoryMiB = "sim/" + DisplayServer, 4
	if err := h.link(path); err != nil {
		return err
	}
	server, err := h.children.start([]string{h.Path(path)}, h.env, nil, true)
	if err != nil {
		return err
	}
	h.Lock()
	defer h.Unlock()
	for _, card := range h.Listed() {
		if card.MIGEnabled {
			continue // an ordinary instance cannot draw
		}
		context := &machine.Context{Device: machine.Device{Card: card}, Process: server.ID, MemoryMiB: memoryMiB, Graphics: true}
		if err := context.Open(); err != nil {
			return err
		}
		go func() {
			<-server.done
			h.Lock()
			defer h.Unlock()
			context.Close()
		}()
	}
	return nil
}

func createInstance(card *machine.Card, args []string) error {
	name, err := share.ParseProfile(args[0])
	if err != nil {
		return err
	}
	i := slices.IndexFunc(card.MIG, func(p spec.Profile) bool { return p.Name == name })
	if i < 0 {
		return fmt.Errorf("GPU %d has no profile %s", card.Index, name)
	}
	card.SetMIG(true, func() machine.Code { return machine.Success })
	in, code := card.CreateInstance(card.MIG[i], card.DriverChoice(card.MIG[i]), card.MIG[i].Size)
	for enum := 8; code == machine.Success && enum >= 0 && len(in.Computes) == 0; enum-- {
		if profile, known := in.ComputeProfile(enum); known == machine.Success && profile.Slices == name.Slices {
			_, code = in.CreateCompute(profile)
		}
	}
	if code != machine.Success {
		return fmt.Errorf("GPU %d cannot make %s now (NVML error %d)", card.Index, name, code)
	}
	return nil
}

func destroyInstances(card *machine.Card, _ []string) error {
	for _, compute := range card.Computes() {
		compute.Destroy()
	}
	for _, in := range slices.Clone(card.Instances) {
		in.Destroy()
	}
	return nil
}

func plug(h *host, args []string) error {
	model, err := spec.Load(args[0])
	if err != nil {
		return err
	}
	h.Lock()
	defer h.Unlock()
	h.Plug(model)
	return h.WriteTree()
}
