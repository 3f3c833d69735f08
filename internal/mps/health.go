package mps

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fracgpu/fracgpu/internal/proc"
)

const (
	probeInterval = 3 * time.Second
	// A probe starts two programs, and a daemon with no clients has little cause to fail.
	idleProbeInterval = 9 * time.Second
	// A restart costs every client its work, so a host that is merely slow must not cause one.
	probesBeforeHung = 3
)

// Monitor watches one daemon without ever making its caller wait for it.
type Monitor struct {
	*Daemon

	mutex      sync.Mutex
	watch      proc.Watch
	probing    bool
	probedAt   time.Time
	used       bool // since the last probe
	unanswered int
	faulted    bool
}

// Problem says what is wrong with the daemon, worded to follow "MPS", or "".
func (m *Monitor) Problem() string {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	switch {
	case !m.Ready || !m.watch.Alive(m.Control) || (len(m.Servers) > 0 && !slices.ContainsFunc(m.Servers, m.watch.Alive)):
		return "has died"
	case m.unanswered >= probesBeforeHung:
		return "hangs"
	case m.faulted:
		return "had a fatal fault in a client"
	}
	interval := idleProbeInterval
	if m.used || m.unanswered > 0 {
		interval = probeInterval
	}
	if !m.probing && time.Since(m.probedAt) >= interval {
		m.probing, m.probedAt, m.used = true, time.Now(), false
		go m.probe()
	}
	return ""
}

// NoteClient says that the daemon has been seen with a client.
func (m *Monitor) NoteClient() {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.used = true
}

func (m *Monitor) probe() {
	status, err := m.status()
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.probing, m.faulted = false, slices.Contains(strings.FieldsFunc(status, func(r rune) bool { return r < 'A' || r > 'Z' }), "FAULT")
	if m.unanswered++; err == nil {
		m.unanswered = 0
	}
}

func (d *Daemon) status() (string, error) {
	if d.V3 {
		return d.ask(commandTimeout, "server", "list")
	}
	servers, err := d.ask(commandTimeout, "get_server_list")
	if pids := strings.Fields(servers); err == nil && len(pids) > 0 {
		// An old driver lacks this command, which is no sign of a hang.
		status, _ := d.ask(commandTimeout, "get_server_status", pids[0])
		return status, nil
	}
	return "", err
}
