package checkpoint

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/cuda"
	"github.com/fracgpu/fracgpu/internal/proc"
)

const (
	throwawayMiB = 16
	readyLine    = "ready\n"
)

func (e errand) proof() string { return e.path(e.Card + "." + e.Driver + ".proved") }

func (e errand) isProved() bool {
	_, err := os.Stat(e.proof())
	return err == nil
}

// prove takes a process of our own off the card and back, once for each card, driver and boot. A user's process is never the first to try.
func (e errand) prove() error {
	if e.isProved() {
		return nil
	}
	// Ending a restored process has been reported to hang a whole host. If it does so here, it must not do so after every boot.
	underWay := filepath.Join(e.StateDir, "pause-trial."+e.Card+"."+e.Driver)
	boot, _ := os.ReadFile(filepath.Join(e.Root, "proc/sys/kernel/random/boot_id"))
	if begunIn, err := os.ReadFile(underWay); err == nil && !bytes.Equal(begunIn, boot) {
		return fmt.Errorf("the host went down during the last one under this driver; an admin can delete %s to have it tried again", underWay)
	}
	if err := renameio.WriteFile(underWay, boot, 0o600); err != nil {
		return err
	}
	defer os.Remove(underWay)
	syncFolder(e.StateDir)
	throwaway := self(context.Background(), throwawayArgument)
	throwaway.Env = append(os.Environ(), "CUDA_VISIBLE_DEVICES="+e.Card)
	throwaway.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // with its threads held, it would not notice the helper's end
	input, inputErr := throwaway.StdinPipe()
	output, outputErr := throwaway.StdoutPipe()
	if err := errors.Join(inputErr, outputErr); err != nil {
		return err
	}
	if err := throwaway.Start(); err != nil {
		return err
	}
	defer func() { _ = throwaway.Process.Kill() }()
	said := bufio.NewReader(output)
	if line, _ := said.ReadString('\n'); line != readyLine {
		return errors.New(strings.TrimSpace(line))
	}
	if err := e.roundTrip(throwaway.Process.Pid); err != nil {
		return err
	}
	input.Close()
	complaint, _ := io.ReadAll(said)
	if err := throwaway.Wait(); err != nil {
		return fmt.Errorf("%w: %s", err, strings.TrimSpace(string(complaint)))
	}
	return os.WriteFile(e.proof(), nil, 0o600)
}

func syncFolder(path string) {
	if folder, err := os.Open(path); err == nil {
		_ = folder.Sync() // without it, only the protection against a second hang is less sure
		folder.Close()
	}
}

func (e errand) roundTrip(pid int) error {
	process, err := proc.Find(pid)
	if err != nil {
		return err
	}
	if err := cuda.Init(); err != nil {
		return err
	}
	processes := []record.PausedProcess{{ID: process.ID}}
	if err := e.takeOffCard(processes); err != nil {
		return err
	}
	return e.putOnCard(processes)
}

// holdMemory is the throwaway process. When its standard input ends, it checks that its memory is as it was.
func holdMemory() error {
	if err := cuda.Init(); err != nil {
		return err
	}
	memory, err := cuda.Allocate(throwawayMiB)
	if err != nil {
		return err
	}
	fmt.Print(readyLine)
	_, _ = io.Copy(io.Discard, os.Stdin)
	return memory.Verify()
}
