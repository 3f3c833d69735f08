package e2e

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fracgpu/fracgpu/api"
	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
	"github.com/fracgpu/fracgpu/internal/loopback"
)

// reservePort returns a port on which nothing listens, and which no other test or simulated host is given while this test runs.
func reservePort(t testing.TB) *loopback.Port {
	port, err := loopback.Reserve()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(port.Release)
	return port
}

// simHost is a running `fracgpu-sim host`.
type simHost struct {
	env   []string
	sim   *exec.Cmd
	stdin io.Closer
}

var (
	plainHost = []string{"fracgpu-sim", "host"}
	// The daemon of this host sees the tests' own cgroup as the root, whatever container or service they run in.
	hostAtCgroupRoot = []string{"unshare", "--cgroup", "fracgpu-sim", "host"}
)

func bootHost(program []string, dir string, env []string, args ...string) (*simHost, error) {
	argv := slices.Concat(program, args, []string{"--", "sh", "-c", `env -0; printf '\0'; exec cat`})
	sim := exec.Command(argv[0], argv[1:]...)
	var said bytes.Buffer
	sim.Dir, sim.Env, sim.Stderr = dir, env, &said
	stdin, _ := sim.StdinPipe()
	stdout, _ := sim.StdoutPipe()
	if err := sim.Start(); err != nil {
		return nil, err
	}
	h := &simHost{sim: sim, stdin: stdin}
	for reader := bufio.NewReader(stdout); ; {
		entry, err := reader.ReadString(0)
		if err != nil {
			return nil, fmt.Errorf("the host did not boot: %w\n%s", sim.Wait(), &said)
		} else if entry == "\x00" {
			return h, nil
		}
		h.env = append(h.env, strings.TrimSuffix(entry, "\x00"))
	}
}

func (h *simHost) getenv(name string) string {
	for _, entry := range h.env {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// shutDown returns the daemon's log, and an error if it shows a crash or the host left anything behind.
func (h *simHost) shutDown() (string, error) {
	root := h.getenv("FRACGPU_ROOT")
	log, _ := os.ReadFile(h.logPath())
	h.stdin.Close()
	err := h.sim.Wait()
	if _, statErr := os.Stat(root); statErr == nil {
		err = errors.Join(err, fmt.Errorf("%s was left behind", root))
	}
	return string(log[max(0, len(log)-scale(8000, 2<<20)):]), errors.Join(err, findCrash(log))
}

// testHost is a host with a daemon, for tests that are written in Go.
type testHost struct {
	*simHost
	*api.Client
	t testing.TB
}

func startHost(t testing.TB, args ...string) *testHost {
	t.Helper()
	return startHostWith(t, plainHost, args...)
}

func startHostWith(t testing.TB, program []string, args ...string) *testHost {
	t.Helper()
	h, err := bootHost(program, "", append(os.Environ(), "XDG_STATE_HOME="+t.TempDir()), append(args, "--daemon")...)
	if err != nil {
		t.Fatal(err)
	}
	client, err := api.Dial(h.getenv("FRACGPU_SOCKET"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		client.Close()
		if log, err := h.shutDown(); err != nil || t.Failed() {
			t.Errorf("%v\n%s", err, log)
		}
	})
	return &testHost{h, client, t}
}

func (h *testHost) command(args ...string) *exec.Cmd {
	command := exec.Command(args[0], args[1:]...)
	command.Env = h.env[:len(h.env):len(h.env)]
	return command
}

func (h *testHost) run(args ...string) string {
	h.t.Helper()
	said, err := h.command(args...).CombinedOutput()
	if err != nil {
		h.t.Fatalf("%v: %v\n%s", args, err, said)
	}
	return string(said)
}

func (h *testHost) lease(share string) (*fracgpuv1.Lease, error) {
	granted, err := h.CreateLease(context.Background(), &fracgpuv1.CreateLeaseRequest{Share: share})
	return granted.GetLease(), err
}

func (h *testHost) leases() []*fracgpuv1.Lease {
	h.t.Helper()
	var list *fracgpuv1.ListLeasesResponse
	eventually(h.t, func() (err error) {
		list, err = h.ListLeases(context.Background(), &fracgpuv1.ListLeasesRequest{})
		return err
	})
	return list.GetLeases()
}

func (h *testHost) metrics() (string, error) {
	response, err := http.Get("http://" + h.getenv("FRACGPU_METRICS_LISTEN") + "/metrics")
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", errors.New(response.Status)
	}
	text, err := io.ReadAll(response.Body)
	return string(text), err
}

type hardware struct {
	GPUs []struct {
		UUID       string
		MIGEnabled bool `json:"mig_enabled"`
		Instances  []struct {
			Profile string
			UUIDs   []string
		}
		Processes []struct{ PID int }
	}
	Calls map[string]int
}

func (h *testHost) hardware() (state hardware) {
	h.t.Helper()
	eventually(h.t, func() error {
		said := h.run("fracgpu-sim", "state")
		state = hardware{}
		return cmp.Or(checkNoProof(said), json.Unmarshal([]byte(said), &state))
	})
	return state
}

// checkNoProof keeps a test that waits for its own process on a card from taking the limiter's throwaway for that.
func checkNoProof(state string) error {
	if strings.Contains(state, `"program": "fracgpu-proof"`) {
		return errors.New("a process on the card is the daemon's")
	}
	return nil
}

// retry waits for something that must happen. The bound only ends a test that has failed.
func retry(check func() error) error {
	deadline := time.Now().Add(30 * time.Second)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

func eventually(t testing.TB, check func() error) {
	t.Helper()
	if err := retry(check); err != nil {
		t.Fatal(err)
	}
}
