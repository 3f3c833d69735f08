package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"github.com/fracgpu/fracgpu/internal/vgpu"
)

// Manager keeps a vGPU's driver working.
type Manager struct {
	Root, Dir, Boot string
	Endpoint        string // of S3, where the settings name none
	// Settings also says why nothing may be installed, if that is so.
	Settings func() (settings Settings, forbidden string)
	Probe    func(context.Context) Probe
	Report   func(Status)

	once      sync.Once
	client    *http.Client
	kicks     chan struct{}
	restUntil time.Time // when an obstacle is looked at again

	mutex  sync.Mutex
	status Status
}

// installRecord is install.json: what this daemon and earlier ones have done to the host.
type installRecord struct {
	Format    int          `json:"format"`
	Attempted bool         `json:"attempted"` // so whatever driver is here is ours to repair
	Installed bool         `json:"installed"`
	Version   vgpu.Version `json:"version"`
	Kernel    string       `json:"kernel"`
	Boot      string       `json:"boot"`
	Failures  int          `json:"failures"`
	Failure   string       `json:"failure"`
	RetryAt   time.Time    `json:"retry_at"`
}

func (m *Manager) readRecord() (record installRecord) {
	// A record that cannot be read counts as none, which is the careful reading: no driver is then ours.
	_ = json.Unmarshal([]byte(readText(m.Dir, "install.json")), &record)
	return record
}

func (m *Manager) updateRecord(change func(*installRecord)) error {
	record := m.readRecord()
	change(&record)
	record.Format = 1
	text, _ := json.Marshal(record)
	return renameio.WriteFile(filepath.Join(m.Dir, "install.json"), text, 0o600)
}

func (m *Manager) update(change func(*Status)) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	before := m.status
	change(&m.status)
	if !reflect.DeepEqual(before, m.status) {
		m.Report(m.status)
	}
}

func (m *Manager) set(state vgpu.State, step, detail string) {
	m.update(func(s *Status) {
		if s.Detail != detail && detail != "" {
			slog.Info(detail, "driver", state)
		}
		s.State = state
		s.Step = step
		s.Detail = detail
		s.Done = 0
		s.Total = 0
		if state != vgpu.Failed {
			s.RetryAt = time.Time{}
		}
	})
}

func (m *Manager) step(step, detail string) { m.set(vgpu.Installing, step, detail) }

func (m *Manager) progress(done, total int64) {
	m.update(func(s *Status) {
		if s.Total == 0 || 100*done/max(total, 1) != 100*s.Done/s.Total {
			s.Done = done
			s.Total = total
		}
	})
}

func (m *Manager) newJob() (j job, forbidden string) {
	m.once.Do(func() { m.client, m.kicks = newClient(), make(chan struct{}, 1) })
	j = job{Manager: m, host: host{root: m.Root, dir: m.Dir, log: io.Discard}}
	j.settings, forbidden = m.Settings()
	j.settings.Endpoint = cmp.Or(j.settings.Endpoint, m.Endpoint)
	j.hardware = vgpu.Detect(m.Root, j.settings)
	return j, forbidden
}

// Install returns the plan, and unless this is a dry run starts on it without waiting out a back-off.
// The plan is empty when there is nothing to do.
func (m *Manager) Install(ctx context.Context, dryRun bool) ([]string, error) {
	j, forbidden := m.newJob()
	switch {
	case m.Probe(ctx).Answers:
		return nil, nil
	case len(j.hardware.VGPUs) == 0:
		return nil, errors.New("this host has no vGPU that fracgpu knows, and it installs only the vGPU guest driver; see driver.vgpus")
	case forbidden != "":
		return nil, errors.New(forbidden)
	}
	steps, err := j.plan(ctx)
	if err == nil && !dryRun {
		m.step("checking", "checking the host")
		select {
		case m.kicks <- struct{}{}:
		default:
		}
	}
	return steps, err
}

// Run works until ctx ends. It calls examined once it has said what the host needs.
func (m *Manager) Run(ctx context.Context, examined func()) {
	var last Settings
	for kicked := false; ctx.Err() == nil; {
		j, forbidden := m.newJob()
		pause := j.reconcile(ctx, forbidden, kicked || (last.Source != "" && !reflect.DeepEqual(last, j.settings)), examined)
		examined()
		last = j.settings
		kicked = false
		select {
		case <-ctx.Done():
		case <-m.kicks:
			kicked = true
		case <-time.After(pause):
		}
	}
}

// reconcile does what the host needs now, and returns how long to rest.
func (j job) reconcile(ctx context.Context, forbidden string, impatient bool, examined func()) time.Duration {
	probe, record := j.Probe(ctx), j.readRecord()
	j.update(func(s *Status) { s.Hardware = j.hardware })
	work := job.repair
	switch {
	case len(j.hardware.VGPUs) == 0:
		j.set(vgpu.NotManaged, "", "")
		if probe.Answers {
			return time.Minute
		}
		return 2 * time.Second
	case probe.Answers && (!probe.Unlicensed || !record.Installed || forbidden != ""):
		j.set(vgpu.Ready, "", "") // a working driver is left alone
		return 5 * time.Second
	case forbidden != "":
		j.set(vgpu.Blocked, "", "the vGPU has no driver, and "+forbidden)
		return 2 * time.Second
	case !impatient && time.Now().Before(j.restUntil):
		return time.Second
	case !impatient && time.Now().Before(record.RetryAt):
		j.fail(record)
		return min(time.Until(record.RetryAt), 2*time.Second)
	case probe.Answers:
		work = job.license
	}
	// Noted first, so that a daemon that is killed now does not wait out the last failure again.
	_ = j.updateRecord(func(r *installRecord) { r.RetryAt = time.Time{} })
	j.restUntil = time.Time{}
	j.step("checking", "checking the host")
	examined()

	log, err := j.openLog()
	if err == nil {
		defer log.Close()
		j.log = log
		err = work(j, ctx)
	}
	return j.conclude(ctx, err)
}

func (j job) conclude(ctx context.Context, err error) time.Duration {
	var needsOperator blockedError
	switch {
	case ctx.Err() != nil:
	case err == nil:
		_ = j.updateRecord(func(r *installRecord) { r.Failures, r.Failure, r.RetryAt = 0, "", time.Time{} })
	case errors.As(err, &needsOperator):
		state := vgpu.Blocked
		if needsOperator.reboot {
			state = vgpu.RebootRequired
		}
		j.set(state, "", err.Error())
		j.restUntil = time.Now().Add(30 * time.Second)
	default:
		fmt.Fprintln(j.log, "failed:", err)
		record := j.readRecord()
		record.RetryAt = time.Now().Add(min(5*time.Second<<(2*min(record.Failures, 8)), time.Hour))
		record.Failures = record.Failures + 1
		record.Failure = err.Error()
		j.fail(record)
		if j.updateRecord(func(r *installRecord) { *r = record }) != nil {
			return time.Until(record.RetryAt)
		}
	}
	return 0
}

func (j job) fail(record installRecord) {
	j.set(vgpu.Failed, "", record.Failure)
	j.update(func(s *Status) { s.RetryAt, s.Log = record.RetryAt, j.logPath() })
}

func (m *Manager) logPath() string { return filepath.Join(m.Dir, "install.log") }

// openLog also makes sure of the folder, from which root runs what it downloads.
func (j job) openLog() (*os.File, error) {
	if err := os.MkdirAll(j.Dir, 0o700); err != nil {
		return nil, err
	}
	for _, dir := range []string{filepath.Dir(j.Dir), j.Dir} {
		if info, err := os.Stat(dir); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() || info.Mode()&0o022 != 0 {
			return nil, blocked("others than root can write to %s, so nothing is run from it; mend its owner and mode", dir)
		}
	}
	if info, err := os.Stat(j.logPath()); err == nil && info.Size() > 4<<20 {
		_ = os.Rename(j.logPath(), j.logPath()+".1")
	}
	j.update(func(s *Status) { s.Log = j.logPath() })
	return os.OpenFile(j.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}
