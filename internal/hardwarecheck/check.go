package hardwarecheck

import (
	"context"
	"errors"
	"fmt"
	"math"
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
	"github.com/fracgpu/fracgpu/internal/trial"
)

// checker has a daemon of the check's own, with its state in a temporary folder.
type checker struct {
	programs, dir string
	job           []string
	status        *fracgpuv1.GetStatusResponse
	failed        bool
}

func (c *checker) report(what string, check func() (string, error)) {
	detail, err := check()
	if err != nil {
		detail = err.Error()
	}
	c.print(trial.Result{Check: what, Detail: detail, Failed: err != nil})
}

func (c *checker) command(program string, args ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(c.programs, program), args...)
	command.Env = append(os.Environ(), "FRACGPU_SOCKET="+c.dir+"/socket", "FRACGPU_STATE_DIR="+c.dir+"/state",
		"FRACGPU_CONFIG="+c.dir+"/config.yaml", "FRACGPU_METRICS_LISTEN=127.0.0.1:0", "FRACGPU_LOG_LEVEL=warn")
	return command
}

// withDaemon runs checks against a daemon of that configuration, and then has it undo whatever it did.
func (c *checker) withDaemon(settings string, checks func()) {
	daemon := c.command("fracgpud")
	daemon.Stderr = os.Stdout
	c.status = nil
	c.report("the daemon starts", func() (string, error) {
		client, err := api.Dial(c.dir + "/socket")
		if err != nil {
			return "", err
		}
		defer client.Close()
		if err := errors.Join(os.WriteFile(c.dir+"/config.yaml", []byte(settings), 0o600), daemon.Start()); err != nil {
			return "", err
		}
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		c.status, err = client.GetStatus(ctx, &fracgpuv1.GetStatusRequest{}, grpc.WaitForReady(true))
		if err == nil && len(c.status.GetGpus()) == 0 {
			err = fmt.Errorf("it finds no GPU: %v", c.status.GetWarnings())
		}
		return fmt.Sprintf("version %s, driver %s, hands-off %t", c.status.GetVersion(), c.status.GetDriverVersion(), c.status.GetHandsOff()), err
	})
	if daemon.Process == nil {
		return
	}
	if len(c.status.GetGpus()) > 0 {
		checks()
	}
	_, _ = daemon.Process.Signal(syscall.SIGTERM), daemon.Wait()
	c.report("the daemon cleans up", func() (string, error) {
		said, err := c.command("fracgpud", "--clean-up").CombinedOutput()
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

func (c *checker) compareCards() (string, error) {
	theirs, err := querySMI()
	var ours [][]string
	var paths []string
	for _, card := range c.status.GetGpus() {
		ours = append(ours, []string{card.GetUuid(), card.GetModel(), fmt.Sprint(card.GetMemoryMib())})
		if card.GetUnifiedMemory() {
			ours[len(ours)-1][2] = "[N/A]"
		}
		paths = append(paths, fmt.Sprintf("%s on path %s", card.GetModel(), card.GetPath()))
	}
	if err == nil && !slices.EqualFunc(ours, theirs, func(a, b []string) bool { return slices.Equal(a, b[:3]) }) {
		err = fmt.Errorf("ours %q, theirs %q", ours, theirs)
	}
	return strings.Join(paths, "; "), err
}

func (c *checker) compareMetrics() (string, error) {
	time.Sleep(2 * time.Second) // activity takes two samples
	theirs, err := querySMI()
	if err != nil {
		return "", err
	}
	scrape, err := trial.Scrape(context.Background(), c.status.GetMetricsAddress())
	if err != nil {
		return "", err
	}
	for _, row := range theirs {
		for _, pair := range []struct {
			field, want string
			tolerance   float64
		}{{"DCGM_FI_DEV_FB_TOTAL", row[2], 1}, {"DCGM_FI_DEV_GPU_TEMP", row[3], 5}} {
			// An instance's series has GPU_I_ID between these two labels.
			found := regexp.MustCompile(`(?m)^` + pair.field + `\{DCGM_FI_DRIVER_VERSION="[^"]*",Hostname=.*UUID="` + regexp.QuoteMeta(row[0]) + `".*\} (\S+)$`).FindStringSubmatch(scrape)
			want, unmeasured := strconv.ParseFloat(pair.want, 64)
			if (found == nil) != (unmeasured != nil) {
				return "", fmt.Errorf("%s of %s: nvidia-smi has %s, and ours is present: %t", pair.field, row[0], pair.want, found != nil)
			} else if found == nil {
				continue
			}
			if got, _ := strconv.ParseFloat(found[1], 64); math.Abs(got-want) > pair.tolerance {
				return "", fmt.Errorf("%s of %s is %v, and nvidia-smi has %v", pair.field, row[0], got, want)
			}
		}
	}
	return fmt.Sprintf("memory and temperature, among %d DCGM series", strings.Count(scrape, "\nDCGM_")), nil
}

// runTrial does what `fracgpuctl doctor --trial` does.
func (c *checker) runTrial() {
	ctx := context.Background()
	t := trial.Trial{Socket: c.dir + "/socket", Fracgpuctl: filepath.Join(c.programs, "fracgpuctl"), Job: c.job}
	var plan trial.Plan
	c.report("a trial is planned", func() (detail string, err error) {
		t.Client, err = api.Dial(t.Socket)
		if err != nil {
			return "", err
		}
		plan, err = t.Plan(ctx)
		detail = strings.Join(plan.Describe(), "; ")
		if err == nil && plan.Empty() {
			err = errors.New("no card is free: " + detail)
		}
		return detail, err
	})
	if t.Client == nil {
		return
	}
	defer t.Client.Close()
	t.Run(ctx, plan, c.print)
}

func (c *checker) print(result trial.Result) {
	word := "ok"
	switch {
	case result.Failed:
		word = "FAIL"
		c.failed = true
	case result.Skipped:
		word = "skip"
	}
	fmt.Printf("%-5s %s: %s\n", word, result.Check, result.Detail)
}
