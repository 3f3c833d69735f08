// Package mps runs NVIDIA's MPS control daemon, one for each card or MIG instance.
//
// All that is known of a daemon is in its folder, so it outlives fracgpud and is adopted again:
//
//	<dir>/daemon.json   how it was started
//	<dir>/log/
//	<dir>/door/         open to lease holders only
//	<dir>/door/pipes/   CUDA_MPS_PIPE_DIRECTORY
package mps

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"github.com/fracgpu/fracgpu/internal/proc"
)

const (
	program        = "nvidia-cuda-mps-control"
	serverName     = "fracgpu"
	commandTimeout = 4 * time.Second
	// A server's start initialises the card, which is slow without persistence mode.
	startTimeout = 30 * time.Second
)

// Installed reports whether the host has MPS.
func Installed() bool {
	_, err := exec.LookPath(program)
	return err == nil
}

// Daemon is one control daemon with its server. Its methods may be called concurrently.
type Daemon struct {
	dir        string
	Device     string    `json:"device"`
	V3         bool      `json:"v3"`
	SingleUser bool      `json:"single_user"` // the driver has no multi-user mode, so the server belongs to UID
	UID        int       `json:"uid"`
	Control    proc.ID   `json:"control"`
	Servers    []proc.ID `json:"servers"`
	Ready      bool      `json:"ready"` // its start was seen through
}

// Adopt returns the daemon that a folder describes, dead or alive.
func Adopt(dir string) (*Daemon, error) {
	text, err := os.ReadFile(filepath.Join(dir, "daemon.json"))
	if err != nil {
		return nil, err
	}
	d := &Daemon{dir: dir}
	if err := json.Unmarshal(text, d); err != nil {
		return nil, err
	}
	if !d.Ready {
		d.findProcesses() // fracgpud died while it was starting this one
	}
	return d, nil
}

func (d *Daemon) save() error {
	text, _ := json.Marshal(d)
	return renameio.WriteFile(filepath.Join(d.dir, "daemon.json"), text, 0o600)
}

func (d *Daemon) door() string  { return filepath.Join(d.dir, "door") }
func (d *Daemon) pipes() string { return filepath.Join(d.door(), "pipes") }

func (d *Daemon) command(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, program, args...)
	command.Env = append(slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "CUDA_") || strings.HasPrefix(entry, "NOTIFY_SOCKET=")
	}), "CUDA_VISIBLE_DEVICES="+d.Device, "CUDA_MPS_PIPE_DIRECTORY="+d.pipes(), "CUDA_MPS_LOG_DIRECTORY="+filepath.Join(d.dir, "log"))
	command.Dir, command.WaitDelay = "/", 100*time.Millisecond
	return command
}

// ask gives the daemon a command: as arguments in v3, on stdin in v2.
func (d *Daemon) ask(timeout time.Duration, words ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	command := d.command(ctx, words...)
	if !d.V3 {
		command = d.command(ctx)
		command.Stdin = strings.NewReader(strings.Join(words, " ") + "\n")
	}
	said, err := command.CombinedOutput()
	answer := strings.TrimSpace(string(said))
	if err != nil {
		return "", fmt.Errorf("%s %s: %w %s", program, strings.Join(words, " "), cmp.Or(ctx.Err(), err), answer)
	}
	return answer, nil
}

// Start runs a daemon and its server on a device. Where the driver has no multi-user mode, the server is uid's.
func Start(dir, device string, uid int) (*Daemon, error) {
	d := &Daemon{dir: dir, Device: device, UID: os.Getuid()}
	err := cmp.Or(os.MkdirAll(dir, 0o755), os.MkdirAll(filepath.Join(dir, "log"), 0o700), os.MkdirAll(d.door(), 0o700),
		os.MkdirAll(d.pipes(), 0o755), os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o755), os.Chmod(d.pipes(), 0o755), d.save())
	if err == nil {
		err = d.launch()
	}
	if d.SingleUser {
		d.UID = uid
	}
	if err == nil {
		err = d.startServer()
	}
	if err == nil {
		d.Ready = true
		err = d.save()
	}
	if err != nil {
		d.findProcesses()
		d.Kill()
		return nil, fmt.Errorf("starting MPS: %w", err)
	}
	return d, nil
}

// launch tries the ways of asking for one server for all users, since drivers differ in which they take.
// Without that mode a second user's client hangs until the first user's are done.
func (d *Daemon) launch() error {
	logPath := filepath.Join(d.dir, "log", "start.log")
	var err error
	for _, flags := range [][]string{{"-p", "3", "-m"}, {"-multiuser-server"}, {"-M"}, {}} {
		// A file, not a pipe: the daemon inherits it, and a pipe would break when fracgpud exits.
		log, openErr := os.Create(logPath)
		if openErr != nil {
			return openErr
		}
		ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
		command := d.command(ctx, append([]string{"-d"}, flags...)...)
		command.Stdout, command.Stderr, command.SysProcAttr = log, log, &syscall.SysProcAttr{Setsid: true}
		err = command.Run()
		cancel()
		log.Close()
		if err == nil && !await(time.Second, d.findProcesses) {
			err = errors.New("it left no pid file")
		}
		if err == nil {
			d.V3, d.SingleUser = slices.Contains(flags, "-p"), len(flags) == 0
			return nil
		}
	}
	said, _ := os.ReadFile(logPath)
	return fmt.Errorf("%w: %.300s", err, strings.TrimSpace(string(said)))
}

// findProcesses reads the daemon's pid file, and reports whether that daemon runs.
// Lease holders may write to the pipe folder, so the pid counts only if it is a control daemon of ours on that folder.
func (d *Daemon) findProcesses() bool {
	text, _ := os.ReadFile(filepath.Join(d.pipes(), program+".pid"))
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	control, err := proc.Find(pid)
	if uid, _ := control.UID(); err != nil || uid != os.Getuid() || proc.Getenv(pid, "CUDA_MPS_PIPE_DIRECTORY") != d.pipes() {
		return false
	}
	d.Control, d.Servers = control.ID, nil
	table, _ := proc.ReadTable()
	for _, server := range table[pid] {
		d.Servers = append(d.Servers, server.ID)
	}
	return true
}

// startServer starts the server before any client asks for it: only while it holds the card does the compute mode keep others out.
func (d *Daemon) startServer() error {
	words := []string{"start_server", "-uid", strconv.Itoa(d.UID)}
	if d.V3 {
		words = []string{"server", "create", serverName, "--allowed-devices=" + d.Device}
	}
	if _, err := d.ask(startTimeout, words...); err != nil {
		return err
	}
	if !await(commandTimeout, func() bool { return d.findProcesses() && (d.V3 || len(d.Servers) > 0) }) {
		return errors.New("its server did not come up")
	}
	return nil
}

// IsServer reports whether a process is this daemon's server, whose memory is no lease's.
func (d *Daemon) IsServer(process proc.ID) bool {
	// One that has just exited is listed by the driver a moment longer, and has no start time.
	if slices.ContainsFunc(d.Servers, func(server proc.ID) bool { return server == process || process == proc.ID{PID: server.PID} }) {
		return true
	}
	info, err := proc.Find(process.PID)
	return err == nil && info.Parent == d.Control.PID && d.Control.Alive()
}

// Stop ends a daemon that has no clients, and removes its folder.
func (d *Daemon) Stop() {
	quit := "quit"
	if d.V3 {
		quit = "-q"
	}
	if d.Control.Alive() {
		if _, err := d.ask(commandTimeout, quit); err == nil {
			await(time.Second, d.gone)
		}
	}
	d.Kill()
	_ = os.RemoveAll(d.dir)
}

// Kill ends the daemon and its server at once. The folders stay, since containers may have them mounted.
func (d *Daemon) Kill() {
	for _, process := range append([]proc.ID{d.Control}, d.Servers...) {
		if process.PID > 0 {
			_ = process.Signal(syscall.SIGKILL)
		}
	}
	await(commandTimeout, d.gone)
	_ = os.Remove(filepath.Join(d.pipes(), program+".pid"))
}

func (d *Daemon) gone() bool {
	return !d.Control.Alive() && !slices.ContainsFunc(d.Servers, proc.ID.Alive)
}

func await(patience time.Duration, done func() bool) bool {
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
