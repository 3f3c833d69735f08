package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/explain"
	"github.com/fracgpu/fracgpu/agent/internal/ledger"
	"github.com/fracgpu/fracgpu/agent/internal/loop"
	"github.com/fracgpu/fracgpu/agent/internal/worker"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/pci"
)

const (
	surveyInterval = time.Second
	// How long the daemon waits at its start for a slow card before it serves without it.
	surveyPatience = 5 * time.Second
	pciInterval    = 30 * time.Second
)

// survey finds the cards, at the start and whenever they appear, and gives each a worker.
type survey struct {
	loop *loop.Loop
	host worker.Host
	done chan struct{} // closed once the first survey is over

	mutex    sync.Mutex
	reported ledger.Host
	silent   map[int]error // the cards that have not been heard from, and why
	version  string
	problem  explain.Warning
	counted  bool
	overdue  bool
}

func (s *survey) run(ctx context.Context) {
	s.update(func() {
		s.silent = map[int]error{}
		s.problem = explain.HostWarning(explain.DriverSlow, "the NVIDIA driver has not answered yet")
	})
	patience := time.AfterFunc(surveyPatience, func() { s.update(func() { s.overdue = true }) })
	defer patience.Stop()

	units := worker.NewUnitStopper(s.host)
	var driver *worker.Driver
	var scannedAt time.Time
	for known := 0; ctx.Err() == nil; sleep(ctx, surveyInterval) {
		var count int
		var err error
		if driver == nil {
			driver, err = worker.OpenDriver(s.host, units)
		}
		if err == nil {
			count, err = driver.Count()
		}
		if count > known || time.Since(scannedAt) >= pciInterval {
			s.scanPCI()
			scannedAt = time.Now()
		}
		if count > known {
			s.adopt(ctx, driver, known, count)
			known = count
		}
		if known > 0 {
			continue
		}
		s.update(func() { s.counted, s.problem = true, explainAbsence(err) })
		// NVML lists the cards that it found when it was initialised, so start again.
		if driver != nil {
			_ = driver.Close()
			driver = nil
		}
	}
}

// scanPCI tells the ledger which cards the driver should list. One that another driver has, as for a virtual machine, is not among them.
func (s *survey) scanPCI() {
	var addresses []string
	for _, card := range pci.GPUs(s.host.Root) {
		if card.Driver == "" || card.Driver == "nvidia" {
			addresses = append(addresses, card.Address)
		}
	}
	s.loop.Post(ledger.OnBus{Addresses: addresses})
}

func (s *survey) adopt(ctx context.Context, driver *worker.Driver, from, to int) {
	s.update(func() {
		s.counted = true
		s.version = driver.Version()
		s.problem = explain.Warning{}
		for index := from; index < to; index++ {
			s.silent[index] = errSilent
		}
	})
	for index := from; index < to; index++ {
		go s.serve(ctx, driver, index)
	}
}

// serve opens a card in a goroutine of its own, so that one that hangs holds up no other.
func (s *survey) serve(ctx context.Context, driver *worker.Driver, index int) {
	for ; ctx.Err() == nil; sleep(ctx, surveyInterval) {
		w, err := driver.Open(index)
		if err != nil {
			s.update(func() { s.silent[index] = err })
			continue
		}
		slog.Info("found a card", "gpu", index, "model", w.Card().Model, "uuid", w.Card().UUID)
		s.loop.Serve(w, func() { s.update(func() { delete(s.silent, index) }) })
		return
	}
}

var errSilent = errors.New("it has not answered yet")

// update makes a change, and tells the ledger if the picture of the host is different for it.
func (s *survey) update(change func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	change()
	host := ledger.Host{DriverVersion: s.version, Problem: s.problem}
	awaited := !s.counted
	for _, index := range slices.Sorted(maps.Keys(s.silent)) {
		awaited = awaited || errors.Is(s.silent[index], errSilent)
		host.Problem = explain.Warning{Code: explain.CardUnhealthy, Message: fmt.Sprintf("GPU %d cannot be used: %v", index, s.silent[index]), GPU: index}
	}
	host.Surveyed = s.reported.Surveyed || s.overdue || !awaited
	if host == s.reported {
		return
	}
	if host.Surveyed && host.Problem.Code != "" {
		slog.Warn(host.Problem.Message)
	}
	s.loop.Post(host)
	if host.Surveyed && !s.reported.Surveyed {
		close(s.done)
	}
	s.reported = host
}

func explainAbsence(err error) explain.Warning {
	switch {
	case err == nil:
		return explain.HostWarning(explain.NoGPU, "the NVIDIA driver is loaded but finds no GPU; cards are picked up when they appear")
	case errors.Is(err, gpu.ErrNoDriver):
		return explain.HostWarning(explain.NoDriver, "no NVIDIA driver is loaded; install one, and the cards are picked up without a restart")
	}
	return explain.HostWarning(explain.NoDriver, fmt.Sprintf("the NVIDIA driver does not work (%v)", err))
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
