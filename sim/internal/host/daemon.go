package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"google.golang.org/grpc"

	"github.com/fracgpu/fracgpu/api"
	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
	"github.com/fracgpu/fracgpu/internal/hostpath"
	"github.com/fracgpu/fracgpu/sim/internal/machine"
)

const (
	daemonLog     = "var/log/fracgpud.log"
	daemonPIDFile = "run/fracgpud.pid"
)

// startDaemon starts a plain fracgpud, and waits until it answers.
func (h *host) startDaemon() error {
	log, err := os.OpenFile(h.Path(daemonLog), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	daemon, err := h.children.start([]string{"fracgpud"}, h.env, []*os.File{nil, log, log}, true)
	if err != nil {
		return err
	}
	h.daemon = daemon
	client, err := api.Dial(h.Path(hostpath.Socket))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	go func() {
		select {
		case <-daemon.done:
			cancel()
		case <-ctx.Done():
		}
	}()
	if _, err := client.ListLeases(ctx, &fracgpuv1.ListLeasesRequest{}, grpc.WaitForReady(true)); err != nil {
		said, _ := os.ReadFile(h.Path(daemonLog))
		return fmt.Errorf("fracgpud did not start:\n%s", said)
	}
	return h.Write(daemonPIDFile, fmt.Sprintln(daemon.PID), 0o644)
}

// killDaemon kills the daemon that this host started, and reports whether it was running.
func (h *host) killDaemon() bool {
	if h.daemon == nil || !h.daemon.running() {
		return false
	}
	_ = h.daemon.Signal(syscall.SIGKILL)
	<-h.daemon.done
	return true
}

func (h *host) restartDaemon() error {
	h.killDaemon()
	return h.startDaemon()
}

// reboot ends what uses the cards, resets them, and starts the daemon again if this host was running one.
func (h *host) reboot() error {
	wasRunning := h.killDaemon()
	h.Lock()
	for process, client := range h.CUDAClients {
		if client.State == machine.Checkpointed {
			_ = process.Signal(syscall.SIGKILL)
		}
	}
	for _, card := range h.Cards {
		for _, context := range card.Contexts {
			if !context.MPSServer {
				_ = context.Process.Signal(syscall.SIGKILL)
			}
		}
		_ = signalMPS(syscall.SIGKILL)(card, nil)
	}
	if h.Licensed, h.LicenceRefused = h.installed == "" && h.Driver != "", false; h.installed != "" {
		h.Driver = "" // nothing on a bare image loads the module, or starts the licence daemon
	}
	h.kernel = cmp.Or(h.nextKernel, h.kernel)
	err := errors.Join(h.Reboot(), h.showSystem())
	h.Unlock()
	if wasRunning {
		err = errors.Join(err, h.startDaemon())
	}
	return err
}
