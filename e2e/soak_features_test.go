package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	randv2 "math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/fracgpu/fracgpu/api"
	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
	"github.com/fracgpu/fracgpu/internal/proc"
)

// features are the soak's users of jobs, sizing, adoption, bookings, reservations, moves, resizes, bursts, pauses, services and the limiter.
type features struct {
	*testHost
	repairs   atomic.Int64
	fullDisks atomic.Int64
	runs      string // a folder, in which each task notes its starts
	client    string
	service   *proxy
	lasting   string // the processes of the leases that are paused and resized

	lastingLeases map[string]bool
	cancelledAt   time.Time

	mutex  sync.Mutex
	counts map[string]int
}

var insist = api.Insist(time.Minute)

func newFeatures(h *testHost) *features {
	f := &features{testHost: h, runs: h.t.TempDir(), client: compile(h.t, "cc", "client.c"), counts: map[string]int{}}
	h.background("fracgpuctl", "run", "4GiB", "--gpu", "5", "--name", "pausing", "--", "fracgpu-sim", "work", "--memory", "1GiB", "--busy", "1")
	h.background("fracgpuctl", "run", "2GiB", "--gpu", "6", "--name", "elastic", "--burst", "8GiB", "--", "fracgpu-sim", "work", "--memory", "5GiB", "--busy", "1")
	h.awaitLeases(6, 5)
	f.lasting = f.processes()
	f.lastingLeases = map[string]bool{}
	for _, lease := range h.leases() {
		f.lastingLeases[lease.GetId()] = true
	}
	f.service = h.serve("sleepy", "1GiB --gpu 7 --sleep-after 300ms", server(), "-memory", "512MiB")
	return f
}

func (f *features) processes() string {
	cards := f.hardware().GPUs
	return fmt.Sprint(cards[5].Processes, cards[6].Processes)
}

func (f *features) all() []func(*randv2.Rand) {
	return []func(*randv2.Rand){f.runJob, f.runJob, f.book, f.takeSeat, f.rearrange, f.resizeInPlace, f.pause, f.look, f.fillShare, f.askService, f.sizeJob, f.cancelArray, f.adopt}
}

func (f *features) count(what string) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.counts[what]++
}

// strictly returns what reports a loss, unless the file has been repaired meanwhile. A repair says that it may lose the last change.
func (f *features) strictly() func(format string, args ...any) {
	before := f.repairs.Load()
	return func(format string, args ...any) {
		if f.repairs.Load() == before {
			f.t.Errorf(format, args...)
		}
	}
}

func (f *features) runJob(random *randv2.Rand) {
	fail, name, isRestartable := f.strictly(), rand.Text(), random.IntN(2) == 0
	submit := []string{
		"fracgpuctl", "submit", "1g.10gb", "--array", "3", "--name", name, "--request-id", name, fmt.Sprint("--restartable=", isRestartable), "--",
		"sh", "-c", `echo $FRACGPU_TASK.$FRACGPU_ATTEMPT >>"$0"; exec fracgpu-sim work --busy 1 --for 200ms`, filepath.Join(f.runs, name),
	}
	eventually(f.t, func() error { return f.command(submit...).Run() })
	if isRestartable {
		time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
		resized, err := f.ResizeLease(f.t.Context(), &fracgpuv1.ResizeLeaseRequest{Id: f.firstLeaseOf(name), Share: "2g.20gb"})
		if err == nil && resized.GetLease().GetShare() == "2g.20gb" {
			f.count("tasks resized")
		}
	}
	f.awaitJob(name, isRestartable, fail, func(*fracgpuv1.Task) bool { return false })
}

// sizeJob runs a job with no size, whose last task needs more than the first has taught.
func (f *features) sizeJob(*randv2.Rand) {
	fail, name, fullDisks := f.strictly(), rand.Text(), f.fullDisks.Load()
	// A daemon that is killed with a full disk takes with it why its watchdog has stopped a task.
	mayFail := func(task *fracgpuv1.Task) bool {
		return task.GetIndex() == 2 && task.GetExitStatus() == 128+int32(syscall.SIGKILL) && f.fullDisks.Load() != fullDisks
	}
	submit := []string{
		"fracgpuctl", "submit", "auto", "--gpu", "8", "--array", "3", "--name", name, "--request-id", name, "--",
		"sh", "-c", `echo $FRACGPU_TASK.$FRACGPU_ATTEMPT >>"$0"; exec fracgpu-sim work --busy 1 --for 2s --memory $((FRACGPU_TASK == 2 ? 3 : 1))GiB`, filepath.Join(f.runs, name),
	}
	eventually(f.t, func() error { return f.command(submit...).Run() })
	if tasks := f.awaitJob(name, true, fail, mayFail); len(tasks) == 3 && tasks[2].GetAttempts() > 1 {
		f.count("tasks grown")
	}
}

// cancelArray cancels the longest of arrays. Its tasks push the older jobs out of the state, which would otherwise slow each start down.
func (f *features) cancelArray(*randv2.Rand) {
	if time.Since(f.cancelledAt) < 45*time.Second {
		return
	}
	fail, name := f.strictly(), rand.Text()
	eventually(f.t, func() error {
		return f.command("fracgpuctl", "submit", "1g.10gb", "--array", "10000", "--parallel", "1", "--name", name, "--request-id", name, "--", "sleep", "600").Run()
	})
	cancelJob := func() {
		_ = persist(func() error { return errorOf(f.CancelJob(f.t.Context(), &fracgpuv1.CancelJobRequest{Id: name})) })
	}
	cancelJob()
	ctx, cancel := context.WithTimeout(f.t.Context(), 5*time.Minute)
	defer cancel()
	tasks, err := f.Tasks(ctx, &fracgpuv1.ListJobsRequest{Ids: []string{name}, Wait: true}, insist)
	if len(tasks) != 10_000 || slices.ContainsFunc(tasks, func(task *fracgpuv1.Task) bool { return api.TaskStateOf(task) != api.TaskCancelled }) {
		fail("job %s has %d tasks, which should all be cancelled: %v", name, len(tasks), err)
	}
	cancelJob() // a repair may have lost the first, and left a task's command running
	f.cancelledAt = time.Now()
	f.count("arrays cancelled")
}

// adopt takes a lease for work that runs without one. The work lives until the release, and ends with that.
func (f *features) adopt(*randv2.Rand) {
	fail := f.strictly()
	work := f.command("env", "CUDA_VISIBLE_DEVICES="+f.hardware().GPUs[9].UUID, "fracgpu-sim", "work", "--memory", "2GiB")
	output, _ := work.StdoutPipe()
	if err := work.Start(); err != nil {
		f.t.Error(err)
		return
	}
	_, _ = output.Read(make([]byte, 1)) // it is on the card
	ended := make(chan error, 1)
	go func() { ended <- work.Wait() }()
	defer func() {
		_ = work.Process.Kill()
		time.Sleep(time.Second)
	}()
	id, release := f.take(&fracgpuv1.CreateLeaseRequest{Share: "3GiB", Gpu: "9", Adopt: true})
	if id == "" {
		return
	}
	time.Sleep(500 * time.Millisecond)
	if len(ended) > 0 {
		f.t.Errorf("the work that lease %s has adopted has ended before it: %v", id, <-ended)
	}
	release()
	select {
	case <-ended:
		f.count("adoptions")
	case <-time.After(time.Minute):
		fail("the work that lease %s has adopted outlives it", id)
	}
}

// awaitJob holds that each of a job's three tasks succeeds, and that no attempt has run twice.
func (f *features) awaitJob(name string, isRestartable bool, fail func(string, ...any), mayFail func(*fracgpuv1.Task) bool) []*fracgpuv1.Task {
	ctx, cancel := context.WithTimeout(f.t.Context(), 5*time.Minute)
	defer cancel()
	tasks, err := f.Tasks(ctx, &fracgpuv1.ListJobsRequest{Ids: []string{name}, Wait: true}, insist)
	if len(tasks) != 3 {
		fail("job %s is lost: %v", name, err)
	}
	noted, _ := os.ReadFile(filepath.Join(f.runs, name))
	starts := slices.Sorted(strings.FieldsSeq(string(noted)))
	if len(slices.Compact(slices.Clone(starts))) < len(starts) || (!isRestartable && strings.Count(string(noted), ".1") < len(starts)) {
		f.t.Errorf("a task of job %s has run twice: %v", name, starts)
	}
	for _, task := range tasks {
		if (api.TaskStateOf(task) != api.TaskSucceeded && !mayFail(task)) || !slices.Contains(starts, fmt.Sprint(task.GetIndex(), ".", task.GetAttempts())) {
			log, _ := f.command("fracgpuctl", "logs", task.GetId()).CombinedOutput()
			fail("after the starts %v: %v\n%s", starts, task, log)
		}
		f.count("tasks " + task.GetState())
	}
	return tasks
}

// fillShare has a program take all of a share under the limiter. It gets exactly that, also after a resize, and lives.
func (f *features) fillShare(*randv2.Rand) {
	fail := f.strictly()
	id, release := f.take(&fracgpuv1.CreateLeaseRequest{Share: "1GiB", Gpu: "7"})
	defer release()
	lease, err := f.awaitActive(id)
	if err != nil || lease.GetDevices()[0].GetLimitEnforcedBy() != "limiter" {
		return // a fault may have kept it from the proof
	}
	command := f.command(f.client)
	command.Env = append(command.Env, "LD_PRELOAD="+lease.GetEnvDefaults()["LD_PRELOAD"])
	for name, value := range lease.GetEnv() {
		command.Env = append(command.Env, name+"="+value)
	}
	input, _ := command.StdinPipe()
	output, _ := command.StdoutPipe()
	if err := command.Start(); err != nil {
		f.t.Error(err)
		return
	}
	var opened, first, second int
	fmt.Fprint(input, "open\ndouble\n")
	_, _ = fmt.Fscan(output, &opened, &first)
	_, err = f.ResizeLease(f.t.Context(), &fracgpuv1.ResizeLeaseRequest{Id: id, Share: "2GiB"}, insist)
	time.Sleep(500 * time.Millisecond)
	fmt.Fprintln(input, "double")
	_, _ = fmt.Fscan(output, &second)
	input.Close()
	if ended := command.Wait(); ended != nil || opened != 0 || first != 768 || (err == nil && second != 1024) || second > 1024 {
		fail("under the limiter, lease %s gave %d and %d MiB (CUDA said %d, the resize %v), and its program ended with %v", id, first, second, opened, err, ended)
	}
	f.count("shares filled")
}

func (f *features) firstLeaseOf(job string) string {
	tasks, _ := f.Tasks(f.t.Context(), &fracgpuv1.ListJobsRequest{Ids: []string{job}})
	for _, task := range tasks {
		if api.TaskStateOf(task) == api.TaskRunning {
			return task.GetLeaseIds()[0]
		}
	}
	return job
}

func (f *features) take(request *fracgpuv1.CreateLeaseRequest) (id string, release func()) {
	request.RequestId = rand.Text()
	granted, _ := f.CreateLease(f.t.Context(), request, insist)
	id = granted.GetLease().GetId()
	return id, func() { _, _ = f.ReleaseLease(f.t.Context(), &fracgpuv1.ReleaseLeaseRequest{Id: id}, insist) }
}

// awaitActive returns the lease once it is active, or else why it has ended.
func (f *features) awaitActive(id string) (lease *fracgpuv1.Lease, err error) {
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if lease, err = f.Lease(f.t.Context(), id, insist); err != nil || api.StateOf(lease) == api.LeaseActive {
			return lease, err
		}
	}
	return nil, fmt.Errorf("it stays %s: %s", lease.GetState(), lease.GetDetail())
}

func (f *features) book(*randv2.Rand) {
	fail := f.strictly()
	id, release := f.take(&fracgpuv1.CreateLeaseRequest{Share: "3GiB", Gpu: "6", StartsAt: timestamppb.New(time.Now().Add(time.Second)), Ttl: durationpb.New(time.Hour)})
	if id == "" {
		return
	}
	defer release()
	if _, err := f.awaitActive(id); err != nil {
		fail("booking %s is lost: %v", id, err)
	}
	f.count("bookings")
}

// askService is answered, or is turned away where a fault has kept the service from waking.
func (f *features) askService(random *randv2.Rand) {
	fail := f.strictly()
	if said, err := f.service.ask("/?for=50ms", nil, http.StatusOK); err == nil {
		f.count("requests served")
	} else if !strings.Contains(said, "cannot answer now") {
		fail("a request is lost: %v", err)
	}
	time.Sleep(time.Duration(random.IntN(800)) * time.Millisecond)
}

// takeSeat reserves room for one user, who then gets it.
func (f *features) takeSeat(*randv2.Rand) {
	fail, ctx := f.strictly(), f.t.Context()
	made, err := f.CreateReservation(ctx, &fracgpuv1.CreateReservationRequest{Share: "6GiB", Gpu: "7", Guests: "4321", Ttl: durationpb.New(time.Hour), RequestId: rand.Text()}, insist)
	if err != nil {
		return
	}
	reservation := made.GetReservation()
	id, release := f.take(&fracgpuv1.CreateLeaseRequest{Share: "6GiB", Gpu: "7", ForUser: "4321"})
	if id != "" {
		if lease, err := f.awaitActive(id); lease.GetReservation() != reservation.GetDates()[0].GetId() {
			fail("lease %s is not in reservation %s: %v %v", id, reservation.GetId(), lease, err)
		}
		f.count("seats")
	}
	eventually(f.t, func() error {
		if _, err := f.CancelReservation(ctx, &fracgpuv1.CancelReservationRequest{Id: reservation.GetId()}, insist); status.Code(err) != codes.NotFound {
			return err
		}
		return nil
	})
	release()
	time.Sleep(200 * time.Millisecond)
}

// rearrange has an empty MIG lease cut anew and moved.
func (f *features) rearrange(random *randv2.Rand) {
	fail, has := f.strictly(), "1g.10gb"
	id, release := f.take(&fracgpuv1.CreateLeaseRequest{Share: has, Movable: true})
	if id == "" {
		return
	}
	defer release()
	wanted := []string{"2g.20gb", "3g.40gb", "1g.20gb"}[random.IntN(3)]
	_, resizeErr := f.ResizeLease(f.t.Context(), &fracgpuv1.ResizeLeaseRequest{Id: id, Share: wanted}, insist)
	if resizeErr == nil {
		has = wanted
		f.count("instances resized")
	}
	moved, _ := f.MakeRoom(f.t.Context(), &fracgpuv1.MakeRoomRequest{Lease: &fracgpuv1.CreateLeaseRequest{Share: []string{"4g.40gb", "7g.80gb"}[random.IntN(2)]}}, insist)
	for range moved.GetMoves() {
		f.count("moves")
	}
	if lease, err := f.awaitActive(id); err != nil || lease.GetShare() != has {
		fail("after %v, lease %s should have %s: %v %v", resizeErr, id, has, lease, err)
	}
}

func (f *features) resizeInPlace(random *randv2.Rand) {
	fail, gibibytes := f.strictly(), 1+random.IntN(6)
	_, err := f.ResizeLease(f.t.Context(), &fracgpuv1.ResizeLeaseRequest{Id: "elastic", Share: fmt.Sprint(gibibytes, "GiB")}, insist)
	if err != nil {
		return
	}
	if lease, err := f.awaitActive("elastic"); err != nil || int(lease.GetDevices()[0].GetMemoryMib()) != gibibytes<<10 {
		fail("the lease should have %dGiB: %v %v", gibibytes, lease, err)
	}
	f.count("soft shares resized")
	time.Sleep(200 * time.Millisecond)
}

func (f *features) pause(*randv2.Rand) {
	fail := f.strictly()
	if _, err := f.PauseLease(f.t.Context(), &fracgpuv1.PauseLeaseRequest{Id: "pausing"}, insist); err == nil {
		if lease, err := f.Lease(f.t.Context(), "pausing", insist); api.StateOf(lease) != api.LeasePaused {
			fail("the lease should be paused: %v %v", lease, err)
		}
		_, _ = f.RenewLease(f.t.Context(), &fracgpuv1.RenewLeaseRequest{Id: "pausing", Ttl: durationpb.New(10 * time.Hour)})
		f.count("pauses")
	}
	eventually(f.t, func() error {
		_, err := f.UnpauseLease(f.t.Context(), &fracgpuv1.UnpauseLeaseRequest{Id: "pausing", Wait: true}, insist)
		return err
	})
	time.Sleep(200 * time.Millisecond)
}

// look holds that no instance or card is granted twice, that each lease's device is what its share says,
// and that no lease is left behind, which no repair excuses.
func (f *features) look(*randv2.Rand) {
	holders := map[string]string{}
	for _, lease := range f.leases() {
		if !f.lastingLeases[lease.GetId()] && time.Since(lease.GetCreatedAt().AsTime()) > 6*time.Minute && !f.t.Failed() {
			f.t.Errorf("this lease outlasts what any user of the soak waits for: %v", lease)
		}
		for _, device := range lease.GetDevices() {
			if api.StateOf(lease) != api.LeaseActive || device.GetLimitEnforcedBy() != "hardware" {
				continue
			}
			if other := holders[device.GetUuid()]; other != "" || (strings.Contains(lease.GetShare(), "g.") && device.GetProfile() != lease.GetShare()) {
				f.t.Errorf("beside lease %q: %v", other, lease)
			}
			holders[device.GetUuid()] = lease.GetId()
		}
	}
	time.Sleep(100 * time.Millisecond)
}

// finish checks that the paused and the resized work has lived through it all, and ends it.
func (f *features) finish() {
	f.t.Log(f.counts)
	eventually(f.t, func() error {
		if now := f.processes(); now != f.lasting {
			return fmt.Errorf("the processes were %s, and are %s", f.lasting, now)
		}
		return nil
	})
	for _, process := range f.hardware().GPUs[5].Processes {
		if tracer := proc.StatusOf(process.PID)["TracerPid"]; tracer != "0" {
			f.t.Errorf("process %d is back from its last pause, and still traced by %s", process.PID, tracer)
		}
	}
	for _, what := range []string{"tasks succeeded", "bookings", "soft shares resized", "pauses", "seats", "requests served", "instances resized", "tasks resized", "moves", "tasks grown", "adoptions"}[:scale(6, 11)] {
		if f.counts[what] == 0 {
			f.t.Errorf("there were no %s", what)
		}
	}
	f.run("fracgpuctl", "release", "pausing", "elastic")
}
