// Package host runs a simulated GPU host in a temporary folder.
package host

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/fracgpu/fracgpu/internal/hostpath"
	"github.com/fracgpu/fracgpu/internal/loopback"
	"github.com/fracgpu/fracgpu/sim/internal/bucket"
	"github.com/fracgpu/fracgpu/sim/internal/control"
	"github.com/fracgpu/fracgpu/sim/internal/machine"
	"github.com/fracgpu/fracgpu/sim/internal/shim"
	"github.com/fracgpu/fracgpu/sim/internal/spec"
)

// Options describe a host.
type Options struct {
	Cards   []*spec.Card
	Driver  string // a key of drivers, a whole version of one of those branches, or "none"
	Cgroups machine.Cgroups
	Cloud   string
	Delays  shim.Delays
	Daemon  bool
	Root    string // a folder to create and use; empty for a temporary one
	Config  string // content of fracgpud's configuration file, if it has one
}

const (
	libraryDir = "usr/lib"
	programDir = "usr/bin"
	nvmlSocket = "sim/nvml.sock"
)

type host struct {
	*machine.Machine
	cuda cudaFaults
	system
	nextKernel string
	bucket     *bucket.Bucket
	options    Options
	env        []string
	children   *children

	daemonLock sync.Mutex
	daemon     *child
}

// Run runs a command on a new host, cleans up after it, and returns its exit status.
func Run(options Options, command []string) (int, error) {
	if _, known := findDriver(options.Driver); !known {
		return 0, fmt.Errorf("--driver %q is not one of 535, 550, 570, 580, 615, 620, none, or a version such as 535.54.03", options.Driver)
	}
	if !slices.Contains([]machine.Cgroups{machine.CgroupsV1, machine.CgroupsV2, machine.CgroupsDmem}, options.Cgroups) {
		return 0, fmt.Errorf("--cgroups %q is not one of v1, v2, dmem", options.Cgroups)
	}
	if !slices.Contains(clouds, options.Cloud) {
		return 0, fmt.Errorf("--cloud %q is not one of aws, azure, vultr", options.Cloud)
	}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer signal.Stop(signals)

	root, err := makeRoot(options.Root)
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(root)
	h := &host{options: options, cuda: cudaFaults{failures: map[string]machine.CUDAResult{}, hanging: map[string]bool{}}}
	if h.Machine, err = machine.New(root, options.Cgroups, options.Cards); err != nil {
		return 0, err
	}
	// The port is known in advance, so that a script can use the variable as it stands, and stays the host's while its daemon is down.
	metrics, err := loopback.Reserve()
	if err != nil {
		return 0, err
	}
	defer metrics.Release()
	if err := h.setUp(metrics.Address()); err != nil {
		return 0, err
	}
	listeners, err := h.listen()
	for _, listener := range listeners {
		defer listener.Close()
	}
	if err != nil {
		return 0, err
	}
	if h.children, err = adoptOrphans(); err != nil {
		return 0, err
	}
	defer h.children.endAll()
	defer h.keepTime()()
	if options.Daemon {
		if err := h.startDaemon(); err != nil {
			return 0, err
		}
	}
	return h.runCommand(command, signals)
}

// keepTime does what the kernel and the driver do by themselves. Once stop has returned, it writes no file.
func (h *host) keepTime() (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for cgroups, samples := time.Tick(100*time.Millisecond), time.Tick(machine.SamplePeriod); ; {
			select {
			case <-cgroups:
				h.FollowCgroups()
			case <-samples:
				h.Lock()
				h.TakeSamples()
				h.Unlock()
			case <-stopped:
				return
			}
		}
	}()
	return func() { stopped <- struct{}{} }
}

// makeRoot makes a folder that other users can enter, with a path short enough for the sockets below it.
func makeRoot(named string) (string, error) {
	if named != "" {
		named, err := filepath.Abs(named)
		if err == nil {
			err = os.Mkdir(named, 0o755) // never an existing one, since it is removed afterwards
		}
		return named, err
	}
	parent := os.TempDir()
	if info, err := os.Stat(parent); err != nil || len(parent) > 12 || info.Mode()&0o001 == 0 {
		parent = "/tmp"
	}
	root, err := os.MkdirTemp(parent, "fracgpu-sim-")
	if err != nil {
		return "", err
	}
	return root, os.Chmod(root, 0o755)
}

// setUp gives the host its folders, programs, driver and environment.
func (h *host) setUp(metricsAddress string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var errs []error
	for _, dir := range []string{libraryDir, programDir, "sim", "etc/fracgpu", "run/fracgpu", "var/log"} {
		errs = append(errs, os.MkdirAll(h.Path(dir), 0o755))
	}
	errs = append(errs, os.Symlink(self, h.Path(programDir+"/fracgpu-sim")))
	if h.options.Config != "" {
		errs = append(errs, h.Write(hostpath.Config, h.options.Config, 0o644))
	}
	// A variable from outside must not lead a program in here to the real host's state or GPUs.
	h.env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc([]string{"CUDA_", "FRACGPU_STATE_DIR=", "FRACGPU_LEASE", "NOTIFY_SOCKET=", "LISTEN_"},
			func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
	h.setenv("FRACGPU_ROOT", h.Root)
	h.setenv("FRACGPU_SOCKET", h.Path(hostpath.Socket))
	h.setenv("FRACGPU_METRICS_LISTEN", metricsAddress)
	h.setenv("LD_LIBRARY_PATH", strings.TrimSuffix(h.Path(libraryDir)+":"+os.Getenv("LD_LIBRARY_PATH"), ":"))
	h.setenv("PATH", h.Path(programDir)+":"+filepath.Dir(self)+":"+os.Getenv("PATH"))
	errs = append(errs, os.Setenv("PATH", h.Path(programDir)+":"+filepath.Dir(self)+":"+os.Getenv("PATH")))
	return errors.Join(append(errs, h.setUpSystem(), h.provideDriver())...)
}

func (h *host) setenv(name, value string) {
	h.env = append(slices.DeleteFunc(h.env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") }), name+"="+value)
}

func (h *host) listen() (listeners []io.Closer, err error) {
	nvml := &shim.Server{Machine: h.Machine, Delays: h.options.Delays}
	for address, serve := range map[string]func(net.Listener){
		h.Path(nvmlSocket):                   nvml.Serve,
		h.Path(control.SocketPath):           h.serveControl,
		control.AbstractAddress(os.Getpid()): h.serveControl,
	} {
		listener, err := net.Listen("unix", address)
		if err != nil {
			return listeners, err
		}
		listeners = append(listeners, listener)
		if filepath.IsAbs(address) {
			if err := os.Chmod(address, 0o666); err != nil {
				return listeners, err
			}
		}
		go serve(listener)
	}
	return listeners, nil
}

func (h *host) runCommand(command []string, signals <-chan os.Signal) (int, error) {
	running, err := h.children.start(command, h.env, []*os.File{os.Stdin, os.Stdout, os.Stderr}, false)
	if err != nil {
		return 0, err
	}
	for {
		select {
		case <-running.done:
			return running.exitStatus(), nil
		case received := <-signals:
			_ = running.Signal(received.(syscall.Signal))
		}
	}
}
