package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fracgpu/fracgpu/internal/testneed"
)

// background runs a program until the test ends.
func (h *testHost) background(args ...string) {
	command := h.command(args...)
	if err := command.Start(); err != nil {
		h.t.Fatal(err)
	}
	h.t.Cleanup(func() { _, _ = command.Process.Signal(syscall.SIGTERM), command.Wait() })
}

// busyHost has a MIG card, an MPS card with two leases, and a vGPU.
func busyHost(t *testing.T) *testHost {
	h := startHost(t, "--gpus", "H100,L4,L4-3Q", "--config", "testdata/brisk.yaml")
	h.run("fracgpu-sim", "inject", "mps-client-activity")
	for i, job := range []string{"3g.40gb train 19.75GiB 80", "4GiB serve 3GiB 30", "8GiB embed 2GiB 10", "1GiB notebook 512MiB 5"} {
		words := strings.Fields(job)
		h.background("fracgpuctl", "run", words[0], "--name", words[1], "--gpu", fmt.Sprint((i+1)/2), "--", "fracgpu-sim", "work", "--memory", words[2], "--busy", words[3])
	}
	return h
}

func query(address, expression string) (string, error) {
	response, err := http.PostForm("http://"+address+"/api/v1/query", url.Values{"query": {expression}})
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	var answer struct {
		Data struct{ Result []struct{ Value [2]any } }
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	var values []string
	for _, series := range answer.Data.Result {
		values = append(values, fmt.Sprint(series.Value[1]))
	}
	slices.Sort(values)
	return strings.Join(slices.Compact(values), " "), err
}

func TestPrometheusSeesWhatTheSimulatorWasGiven(t *testing.T) {
	t.Parallel()
	prometheus, promtool := testneed.Program(t, "prometheus"), testneed.Program(t, "promtool")
	testneed.Program(t, "curl")
	h, dir := busyHost(t), t.TempDir()
	h.run("sh", "-c", "i='fracgpu-sim inject reading'; $i temperature 71 --gpu 0; $i power 300 --gpu 0; $i sm-clock 1755 --gpu 1")
	address := reservePort(t).Address()
	settings := fmt.Sprintf("scrape_configs: [{job_name: gpu, scrape_interval: 500ms, static_configs: [{targets: [%q]}]}]", h.getenv("FRACGPU_METRICS_LISTEN"))
	if err := os.WriteFile(dir+"/prometheus.yaml", []byte(settings), 0o600); err != nil {
		t.Fatal(err)
	}
	h.background(prometheus, "--config.file", dir+"/prometheus.yaml", "--storage.tsdb.path", dir, "--web.listen-address", address)

	const filter = `{instance=~".+", gpu=~"0|1|2"}`
	wanted := map[string]string{ // first the six of dcgm-exporter's dashboard
		"DCGM_FI_DEV_GPU_TEMP" + filter: "41 71", "sum(DCGM_FI_DEV_POWER_USAGE" + filter + ")": "362", "DCGM_FI_DEV_SM_CLOCK" + filter: "1410 1755",
		"DCGM_FI_DEV_GPU_UTIL" + filter: "40", "DCGM_FI_DEV_FB_USED" + filter: "20224 512 5148", "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE" + filter: "0.4",
	}
	var dashboard struct {
		Panels []struct {
			Title, Type string
			Targets     []struct{ Expr, LegendFormat string }
			FieldConfig struct{ Defaults struct{ Color any } }
		}
	}
	text, _ := os.ReadFile("../packaging/monitoring/dashboard.json")
	if err := json.Unmarshal(text, &dashboard); err != nil {
		t.Fatal(err)
	}
	for _, panel := range dashboard.Panels {
		if panel.Type == "row" {
			continue
		}
		// Grafana's own colours are green, and red from 80 on, whatever the figure means.
		legend := panel.Targets[0].LegendFormat
		if (panel.Type != "timeseries" && panel.FieldConfig.Defaults.Color == nil) || (strings.Contains(legend, "{{gpu}}") && !strings.Contains(legend, "{{instance}}")) {
			t.Errorf("%s has no colours of its own, or no host in its legend", panel.Title)
		}
		wanted["round("+strings.ReplaceAll(panel.Targets[0].Expr, "$instance", ".+")+", 0.01)"] = map[string]string{
			"Cards leased": "1.13", "Leases": "4", "Waiting": "0", "Sick or missing cards": "0", "Memory against limit": "0.25 0.5 0.75",
			"Utilisation by lease": "0.1 0.3 0.8", "Cards held by owner": "1.13", "Free MIG instances": "0 1 2 4",
			"Refusals in five minutes": "0", "Reclaims in five minutes": "0", "Temperature": "41 71", "Power": "300 62",
			"Free room by host and profile": "0 1 2 4", "Largest free soft share by host": fmt.Sprint(9334 << 20), "Waiting by host": "0", "Sick or missing cards by host": "0",
		}[panel.Title]
	}
	for expression, want := range wanted {
		eventually(t, func() error {
			if got, err := query(address, expression); err != nil || got != want || want == "" {
				return fmt.Errorf("%s is %q (%v); want %q", expression, got, fmt.Sprint(err), want)
			}
			return nil
		})
	}
	h.run("sh", "-c", `curl -s $FRACGPU_METRICS_LISTEN/metrics | grep -E '^(# \w+ )?fracgpu_' | "$0" check metrics`, promtool)
	h.run(promtool, "test", "rules", "../packaging/monitoring/alerts_test.yaml")
}

func TestAProcessThatStartsToComputeDuringAReadingIsCounted(t *testing.T) {
	t.Parallel()
	h := startHost(t, "--gpus", "L4", "--config", "testdata/brisk.yaml")
	h.run("fracgpu-sim", "inject", "late-worker")
	for _, busy := range []string{"30", "10"} {
		h.background("fracgpuctl", "run", "2GiB", "--isolation", "timeslice", "--", "fracgpu-sim", "work", "--memory", "1GiB", "--busy", busy)
	}
	// Without a second try, every other sample would lack the figures.
	series := regexp.MustCompile(`(?m)^fracgpu_lease_utilization_ratio\{.*\} 0\.[13]$`)
	checkBothShown := func() error {
		scraped, err := h.metrics()
		if shown := series.FindAllString(scraped, -1); err == nil && len(shown) != 2 {
			return fmt.Errorf("the utilisation of a lease is missing beside %q", shown)
		}
		return err
	}
	eventually(t, checkBothShown)
	for range 10 {
		time.Sleep(200 * time.Millisecond)
		if err := checkBothShown(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestTopInATerminal(t *testing.T) {
	t.Parallel()
	tmux := []string{testneed.Program(t, "tmux"), "-u", "-f", "/dev/null", "-S", t.TempDir() + "/s"}
	h := busyHost(t)
	terminal := func(args ...string) string { return h.run(slices.Concat(tmux, args)...) }
	defer func() { _ = h.command(append(tmux, "kill-server")...).Run() }()
	for session, colourless := range map[string]string{"colour": "", "plain": "1"} {
		terminal("new-session", "-d", "-s", session, "-x", "80", "-y", "24", "NO_COLOR="+colourless+" fracgpuctl top; echo left $?; sleep 60")
		shows := func(texts ...string) {
			eventually(t, func() error {
				screen := terminal("capture-pane", "-p", "-t", session)
				if slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(screen, text) }) || strings.Contains(screen, "…") {
					return fmt.Errorf("want %q, uncut, on\n%s", texts, screen)
				}
				return nil
			})
		}
		shows("|####", " 3g.40gb ", "3.0/4.0GiB  30% ", " 80% ", "▇▇", "41°C")
		if coloured := strings.Contains(terminal("capture-pane", "-e", "-p", "-t", session), "\x1b["); coloured != (colourless == "") {
			t.Errorf("with NO_COLOR=%q, coloured is %v", colourless, coloured)
		}
		terminal("send-keys", "-t", session, "q")
		shows("left 0")
	}
}
