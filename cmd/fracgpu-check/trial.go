package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc"

	"github.com/fracgpu/fracgpu/api"
	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
)

// trial is a daemon of the check's own, with its state in a temporary folder.
type trial struct {
	programs, dir string
	job           []string
	status        *fracgpuv1.GetStatusResponse
	failed        bool
}

func (t *trial) report(what string, check func() (string, error)) {
	if detail, err := check(); err != nil {
		t.failed = true
		fmt.Printf("FAIL  %s: %v\n", what, err)
	} else {
		fmt.Printf("ok    %s: %s\n", what, detail)
	}
}

func (t *trial) command(program string, args ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(t.programs, program), args...)
	command.Env = append(os.Environ(), "FRACGPU_SOCKET="+t.dir+"/socket", "FRACGPU_STATE_DIR="+t.dir+"/state",
		"FRACGPU_CONFIG="+t.dir+"/config.yaml", "FRACGPU_METRICS_LISTEN=127.0.0.1:0", "FRACGPU_LOG_LEVEL=warn")
	return command
}

// withDaemon runs checks against a daemon of that configuration, and then has it undo whatever it did.
func (t *trial) withDaemon(settings string, checks func()) {
	daemon := t.command("fracgpud")
	daemon.Stderr, t.status = os.Stdout, nil
	t.report("the daemon starts", func() (string, error) {
		client, err := api.Dial(t.dir + "/socket")
		if err != nil {
			return "", err
		}
		defer client.Close()
		if err := errors.Join(os.WriteFile(t.dir+"/config.yaml", []byte(settings), 0o600), daemon.Start()); err != nil {
			return "", err
		}
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if t.status, err = client.GetStatus(ctx, &fracgpuv1.GetStatusRequest{}, grpc.WaitForReady(true)); err == nil && len(t.status.GetGpus()) == 0 {
			err = fmt.Errorf("it finds no GPU: %v", t.status.GetWarnings())
		}
		return fmt.Sprintf("version %s, driver %s, hands-off %t", t.status.GetVersion(), t.status.GetDriverVersion(), t.status.GetHandsOff()), err
	})
	if daemon.Process == nil {
		return
	}
	if len(t.status.GetGpus()) > 0 {
		checks()
	}
	_, _ = daemon.Process.Signal(syscall.SIGTERM), daemon.Wait()
	t.report("the daemon cleans up", func() (string, error) {
		said, err := t.command("fracgpud", "--clean-up").CombinedOutput()
		return strings.TrimSpace("done " + string(said)), err
	})
}

// querySMI returns the uuid, name, memory and temperature of each card.
func querySMI() ([][]string, error) {
	said, err := exec.Command("nvidia-smi", "--query-gpu=uuid,name,memory.total,temperature.gpu", "--format=csv,noheader,nounits").Output()
	if err != nil {
		return nil, fmt.Errorf("nvidia-smi: %w", err)
	}
	var rows [][]string
	for line := range strings.Lines(string(said)) {
		if row := strings.Split(strings.TrimSpace(line), ", "); len(row) == 4 {
			rows = append(rows, row)
		}
	}
	return rows, nil
}

func (t *trial) compareCards() (string, error) {
	theirs, err := querySMI()
	var ours [][]string
	var paths []string
	for _, card := range t.status.GetGpus() {
		ours = append(ours, []string{card.GetUuid(), card.GetModel(), fmt.Sprint(card.GetMemoryMib())})
		paths = append(paths, fmt.Sprintf("%s on path %s", card.GetModel(), card.GetPath()))
	}
	if err == nil && !slices.EqualFunc(ours, theirs, func(a, b []string) bool { return slices.Equal(a, b[:3]) }) {
		err = fmt.Errorf("ours %q, theirs %q", ours, theirs)
	}
	return strings.Join(paths, "; "), err
}

func (t *trial) compareMetrics() (string, error) {
	time.Sleep(2 * time.Second) // activity takes two samples
	theirs, err := querySMI()
	if err != nil {
		return "", err
	}
	response, err := http.Get("http://" + t.status.GetMetricsAddress() + "/metrics")
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	scrape, _ := io.ReadAll(response.Body)
	for _, row := range theirs {
		for _, c := range []struct {
			field, want string
			tolerance   float64
		}{{"DCGM_FI_DEV_FB_TOTAL", row[2], 1}, {"DCGM_FI_DEV_GPU_TEMP", row[3], 5}} {
			// An instance's series has GPU_I_ID between these two labels.
			found := regexp.MustCompile(`(?m)^` + c.field + `\{DCGM_FI_DRIVER_VERSION="[^"]*",Hostname=.*UUID="` + regexp.QuoteMeta(row[0]) + `".*\} (\S+)$`).FindSubmatch(scrape)
			want, unmeasured := strconv.ParseFloat(c.want, 64)
			if (found == nil) != (unmeasured != nil) {
				return "", fmt.Errorf("%s of %s: nvidia-smi has %s, and ours is present: %t", c.field, row[0], c.want, found != nil)
			} else if found == nil {
				continue
			}
			if got, _ := strconv.ParseFloat(string(found[1]), 64); math.Abs(got-want) > c.tolerance {
				return "", fmt.Errorf("%s of %s is %v, and nvidia-smi has %v", c.field, row[0], got, want)
			}
		}
	}
	return fmt.Sprintf("memory and temperature, among %d DCGM series", strings.Count(string(scrape), "\nDCGM_")), nil
}

// runJob runs the CUDA program on a share, and returns what it and then `leases` printed.
func (t *trial) runJob(request []string, memory, duration string) (string, error) {
	script := `"$@" & sleep 2; "$0" leases -o json; wait $!`
	said, err := t.command("fracgpuctl", slices.Concat([]string{"run"}, request, []string{"--", "sh", "-c", script, filepath.Join(t.programs, "fracgpuctl")},
		t.job, []string{"--memory", memory, "--for", duration})...).CombinedOutput()
	return string(said), err
}

func field(said, name string) string {
	if found := regexp.MustCompile(`"` + name + `": "?([^",\n]*)`).FindStringSubmatch(said); found != nil {
		return found[1]
	}
	return ""
}

func summarise(said string, err error) (string, error) {
	if err != nil || !strings.Contains(said, "holds ") {
		return "", fmt.Errorf("it ended with %v: %.600s", fmt.Sprint(err), said)
	}
	return fmt.Sprintf("%s share of %s MiB, held by %s; after 2 s the lease showed %s MiB in use",
		field(said, "isolation"), field(said, "memory_mib"), field(said, "limit_enforced_by"), field(said, "memory_used_mib")), nil
}

func (t *trial) runWithin() (string, error) {
	return summarise(t.runJob([]string{"1500MiB"}, "256MiB", "3s"))
}

func (t *trial) runBeyond() (string, error) {
	planned, err := t.command("fracgpuctl", "lease", "1500MiB", "--dry-run", "-o", "json").Output()
	if err != nil {
		return "", err
	}
	limit, _ := strconv.Atoi(field(string(planned), "memory_mib"))
	said, err := t.runJob([]string{"1500MiB"}, fmt.Sprint(limit+600, "MiB"), "15s")
	switch {
	case err != nil && strings.Contains(said, "out of memory"):
		return "its allocation failed", nil
	case err != nil && strings.Contains(said, "over its"):
		return "the watchdog stopped it", nil
	}
	return "", fmt.Errorf("it was not held to %d MiB: %.600s", limit, said)
}

func (t *trial) runOnInstance(index int) (string, error) {
	return summarise(t.runJob([]string{"1GiB", "--isolation", "mig", "--gpu", strconv.Itoa(index)}, "256MiB", "3s"))
}
