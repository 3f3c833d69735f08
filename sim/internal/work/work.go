// Package work stands for a CUDA program.
package work

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/sim/internal/control"
	"github.com/fracgpu/fracgpu/sim/internal/machine"
)

// Job is what the program does.
type Job struct {
	MemoryMiB int
	Busy      int           // percent
	Duration  time.Duration // 0 means until it is signalled
}

// Run takes the memory on the first visible device and holds it.
func Run(job Job) error {
	host, err := control.Dial()
	if err != nil {
		return err
	}
	defer host.Close()
	devices, err := visible(host)
	if err != nil {
		return err
	}
	device := devices[0].UUID
	if _, err := host.Ask(control.Request{Open: &control.Open{Device: device, MemoryMiB: job.MemoryMiB, Busy: job.Busy}}); err != nil {
		return err
	}
	fmt.Printf("pid %d holds %d MiB on %s\n", os.Getpid(), job.MemoryMiB, device)
	return hold(job, host)
}

// visible returns the devices that the environment names and whose nodes this user can open.
func visible(host *control.Conn) ([]control.Device, error) {
	var query control.Visible
	if variable, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set {
		query.Variable = &variable
	}
	response, err := host.Ask(control.Request{Visible: &query})
	if err != nil {
		return nil, err
	}
	devices := slices.DeleteFunc(response.Devices, func(device control.Device) bool {
		return slices.ContainsFunc(device.Nodes, func(node string) bool {
			file, err := os.Open(node)
			return err != nil || file.Close() != nil
		})
	})
	if len(devices) == 0 {
		return nil, machine.ErrNoDevice
	}
	return devices, nil
}

// hold waits out the job, unless one of the connections reports a failure first.
func hold(job Job, conns ...*control.Conn) error {
	failed := make(chan error, len(conns))
	for _, conn := range conns {
		go func() {
			failure := control.Response{Error: "the driver has gone"}
			_ = conn.Receive(&failure)
			failed <- errors.New(failure.Error)
		}()
	}
	var done <-chan time.Time
	if job.Duration > 0 {
		done = time.After(job.Duration)
	}
	select {
	case <-done:
		return nil
	case err := <-failed:
		return err
	}
}
