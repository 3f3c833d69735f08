package trial

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc/status"

	"github.com/fracgpu/fracgpu/api"
	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
)

const (
	withinMiB = 256
	excessMiB = 600 // past what the watchdog allows for a CUDA context

	leasePatience = 5 * time.Minute // a card may be reset on the way
	jobLifetime   = 45 * time.Second
	pollInterval  = 100 * time.Millisecond
)

// job is the CUDA program, under `fracgpuctl run`.
type job struct {
	trial    Trial
	command  *exec.Cmd
	output   output
	exited   chan struct{}
	err      error // once it has exited
	lease    string
	limitMiB int
}

// output is what a job has printed so far.
type output struct {
	mutex sync.Mutex
	text  []byte
}

func (o *output) Write(text []byte) (int, error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.text = append(o.text, text...)
	return len(text), nil
}

func (o *output) String() string {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return string(o.text)
}

var leaseLine = regexp.MustCompile(`(?m)^on lease (\w+)\n`)

// start returns once the program has its lease.
func (t Trial) start(ctx context.Context, card Card, share Share, memoryMiB int) (*job, error) {
	request := share.request(card.GPU)
	args := slices.Concat(
		[]string{"run", request.GetShare(), "--socket", t.Socket, "--gpu", request.GetGpu(), "--isolation", request.GetIsolation(), "--name", leaseName},
		[]string{"--", "sh", "-c", `echo "on lease $FRACGPU_LEASE"; exec "$@"`, "sh"},
		t.Job, []string{"--memory", fmt.Sprint(memoryMiB, "MiB"), "--for", jobLifetime.String()})
	j := &job{trial: t, command: exec.Command(t.Fracgpuctl, args...), exited: make(chan struct{})}
	j.command.Stdout = &j.output
	j.command.Stderr = &j.output
	if err := j.command.Start(); err != nil {
		return nil, err
	}
	go func() {
		j.err = j.command.Wait()
		close(j.exited)
	}()
	err := j.poll(ctx, leasePatience, func() error {
		found := leaseLine.FindStringSubmatch(j.output.String())
		if found == nil {
			return errors.New("no lease was granted")
		}
		j.lease = found[1]
		return nil
	})
	if err != nil {
		j.stop()
		return nil, err
	}
	return j, nil
}

// poll repeats a check until it passes, while the job lives.
func (j *job) poll(ctx context.Context, patience time.Duration, check func() error) error {
	deadline := time.After(patience)
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-j.exited:
			if check() == nil {
				return nil
			}
			return fmt.Errorf("%w: %s", err, j.describeEnd())
		case <-deadline:
			return fmt.Errorf("after %s %w", patience, err)
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

func (j *job) describeEnd() string {
	said := strings.Join(strings.Fields(j.output.String()), " ")
	return fmt.Sprintf("the program ended (%s) and said %.600q", j.command.ProcessState, said)
}

// awaitUse waits until the daemon books the program's memory to its lease.
func (j *job) awaitUse(ctx context.Context) (string, error) {
	var device *fracgpuv1.Device
	err := j.poll(ctx, jobLifetime, func() error {
		if !strings.Contains(j.output.String(), "holds ") {
			return errors.New("the program holds no memory")
		}
		found, err := j.trial.Client.GetLease(ctx, byID(j.lease))
		if err != nil {
			return err
		}
		devices := found.GetLease().GetDevices()
		if len(devices) == 0 || devices[0].GetMemoryUsedMib() < withinMiB {
			return errors.New("the lease does not show the program's memory")
		}
		device = devices[0]
		return nil
	})
	j.limitMiB = int(device.GetMemoryMib())
	return fmt.Sprintf("%s share of %d MiB, limited by %s, with %d MiB in use",
		device.GetIsolation(), device.GetMemoryMib(), device.GetLimitEnforcedBy(), device.GetMemoryUsedMib()), err
}

func (j *job) awaitExit(ctx context.Context) {
	select {
	case <-j.exited:
	case <-ctx.Done():
	case <-time.After(2 * jobLifetime):
	}
}

func (j *job) stop() {
	_ = j.command.Process.Signal(syscall.SIGTERM)
	<-j.exited
}

// release ends the program, and waits until its share is free again.
func (j *job) release() (string, error) {
	j.stop()
	ctx, cancel := context.WithTimeout(context.Background(), leasePatience)
	defer cancel()
	return "lease " + j.lease + " has ended", j.trial.awaitEnd(ctx, j.lease)
}

func (t Trial) awaitEnd(ctx context.Context, lease string) error {
	for {
		found, err := t.Client.GetLease(ctx, byID(lease))
		if err != nil {
			return fmt.Errorf("lease %s was not seen to end: %w", lease, err)
		}
		if found.GetLease().GetState() == "ended" {
			return nil
		}
		time.Sleep(pollInterval)
	}
}

func byID(lease string) *fracgpuv1.GetLeaseRequest {
	return &fracgpuv1.GetLeaseRequest{Key: &fracgpuv1.GetLeaseRequest_Id{Id: lease}}
}

// pauseAndResume takes the program off its card and back, unless the daemon refuses that for this kind of card or driver.
func (j *job) pauseAndResume(ctx context.Context) (string, error) {
	began := time.Now()
	_, err := j.trial.Client.PauseLease(ctx, &fracgpuv1.PauseLeaseRequest{Id: j.lease})
	if api.Reason(err) == "UNSUPPORTED" {
		return "", skipError(status.Convert(err).Message())
	}
	if err != nil {
		return "", err
	}
	if _, err := j.trial.Client.UnpauseLease(ctx, &fracgpuv1.UnpauseLeaseRequest{Id: j.lease}); err != nil {
		return "", err
	}
	took := time.Since(began).Round(time.Millisecond)
	_, err = j.awaitUse(ctx)
	return fmt.Sprintf("its memory left the card and was back after %s", took), err
}
