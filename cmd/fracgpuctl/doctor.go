package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
	"github.com/fracgpu/fracgpu/internal/driver"
	"github.com/fracgpu/fracgpu/internal/mps"
	"github.com/fracgpu/fracgpu/internal/proc"
)

// finding is the result of one check.
type finding struct {
	Check  string `json:"check"`
	Status string `json:"status"` // ok, warning, failure or skipped
	Detail string `json:"detail"`
	Remedy string `json:"remedy"`
}

func fine(detail string) finding    { return finding{Status: "ok", Detail: detail} }
func skipped(detail string) finding { return finding{Status: "skipped", Detail: detail} }
func warning(detail, remedy string) finding {
	return finding{Status: "warning", Detail: detail, Remedy: remedy}
}
func failure(detail, remedy string) finding {
	return finding{Status: "failure", Detail: detail, Remedy: remedy}
}

// doctor looks at the host itself wherever it can, so that it is of use with the daemon down.
type doctor struct {
	root, socket string
	status       *fracgpuv1.GetStatusResponse // nil while the daemon is out of reach
	hardware     driver.Hardware
}

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use: "doctor", Short: "Check the host, and say what to do about each finding", Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error {
			ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
			defer cancel()
			d := doctor{root: cmp.Or(os.Getenv("FRACGPU_ROOT"), "/"), socket: a.socket}
			d.status, _ = a.client.GetStatus(ctx, &fracgpuv1.GetStatusRequest{})
			d.hardware = driver.Detect(d.root, driver.DefaultSettings())
			findings := d.examine()
			if err := a.showFindings(findings); err != nil || !slices.ContainsFunc(findings, func(f finding) bool { return f.Status == "failure" }) {
				return err
			}
			return exitError{status: exitFailed}
		}),
	}
}

func (a *app) showFindings(findings []finding) error {
	if a.output == "json" {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(map[string][]finding{"findings": findings})
	}
	var rows [][]string
	for _, f := range findings {
		if rows = append(rows, []string{f.Status, f.Check, f.Detail}); f.Remedy != "" {
			rows = append(rows, []string{"", "", "-> " + f.Remedy})
		}
	}
	_, err := fmt.Print(table("", rows))
	return err
}

func (d doctor) examine() []finding {
	var findings []finding
	for _, check := range []struct {
		name string
		run  func() finding
	}{
		{"socket", d.checkSocket}, {"configuration", d.checkConfiguration}, {"driver", d.checkDriver}, {"nvml", d.checkNVML},
		{"mig", d.checkMIG}, {"mps", d.checkMPS}, {"cgroups", d.checkCgroups}, {"licence", d.checkLicence}, {"other tools", d.checkRivals},
	} {
		f := check.run()
		f.Check = check.name
		findings = append(findings, f)
	}
	for _, w := range d.status.GetWarnings() {
		f := warning(w.GetMessage(), cmp.Or(remedies[w.GetCode()], "see `fracgpuctl status`, and the daemon's log: `journalctl -u fracgpud`"))
		f.Check = w.GetCode()
		findings = append(findings, f)
	}
	return findings
}

var remedies = map[string]string{
	"card_unhealthy":      "see `dmesg | grep Xid`; reset the card or reboot, and `fracgpuctl resume GPU` if it stays out",
	"card_in_use":         "stop what holds the card; the next request tries again",
	"reset_required":      "reboot, after which the pending MIG mode takes effect",
	"mig_pending":         "reset the card with `nvidia-smi --gpu-reset`, or reboot",
	"config_refused":      "mend that line, and check with `fracgpud --check-config`",
	"metrics_unavailable": "stop what has the port, such as dcgm-exporter, or choose another with --metrics-listen",
	"fields_unavailable":  "remove those fields from the counters file, or keep dcgm-exporter on another port for them",
	"layout_pending":      "release the leases on that card, or wait for them to end",
	"storage_error":       "free some space in the state folder's file system",
}

func (d doctor) exists(path string) bool {
	_, err := os.Stat(filepath.Join(d.root, path))
	return err == nil
}

func (d doctor) checkSocket() finding {
	if d.status != nil {
		return fine(fmt.Sprintf("fracgpud %s answers on %s", d.status.GetVersion(), d.socket))
	}
	return failure("nothing answers on "+d.socket, "start it with `systemctl start fracgpud`; `journalctl -u fracgpud` says why it stopped")
}

func (d doctor) checkConfiguration() finding {
	self, _ := os.Executable()
	for _, daemon := range []string{"fracgpud", filepath.Join(self, "../fracgpud"), filepath.Join(self, "../../sbin/fracgpud")} {
		if _, err := exec.LookPath(daemon); err != nil {
			continue
		}
		said, err := exec.Command(daemon, "--check-config").CombinedOutput()
		text := strings.TrimPrefix(strings.TrimSpace(string(said)), "fracgpud: ")
		if err != nil {
			return failure(text, remedies["config_refused"])
		}
		return fine(text)
	}
	return skipped("fracgpud is not on PATH")
}

func (d doctor) checkDriver() finding {
	switch {
	case d.exists("proc/driver/nvidia/version"):
		return fine(strings.TrimSpace("the kernel module is loaded " + d.status.GetDriverVersion()))
	case d.exists("sys/module/nouveau"):
		return failure("nouveau holds the card", "blacklist nouveau in /etc/modprobe.d, rebuild the initramfs, and reboot")
	case len(d.hardware.VGPUs) > 0:
		return failure("the vGPU has no driver", "fracgpud installs it; see `fracgpuctl driver status`")
	case d.hardware.OtherCards > 0:
		return failure("no NVIDIA driver is loaded", "install your distribution's NVIDIA driver, or `modprobe nvidia`")
	}
	return failure("PCI shows no NVIDIA GPU", "check `lspci -d 10de:`; in a VM, check that the card is passed through")
}

func (d doctor) checkNVML() finding {
	if d.status.GetDriverVersion() != "" {
		return fine("it lists " + plural(len(d.status.GetGpus()), "GPU"))
	}
	for _, dir := range []string{"usr/lib", "usr/lib64", "usr/lib/*-linux-gnu"} {
		paths, _ := filepath.Glob(filepath.Join(d.root, dir, "libnvidia-ml.so.*.*"))
		if len(paths) == 0 {
			continue
		}
		loaded, _ := os.ReadFile(filepath.Join(d.root, "proc/driver/nvidia/version"))
		if version := strings.TrimPrefix(filepath.Base(paths[0]), "libnvidia-ml.so."); len(loaded) > 0 && !strings.Contains(string(loaded), version) {
			return failure("the library is "+version+", and the loaded module is not", "reboot to finish the driver's upgrade")
		}
		return fine(paths[0] + " is installed")
	}
	return failure("libnvidia-ml.so.1 is not installed", "install the driver's libraries as well as its module")
}

func (d doctor) checkMIG() finding {
	capable, enabled := 0, 0
	for _, card := range d.status.GetGpus() {
		if card.GetMemorySlices() > 0 || card.GetPath() == "mig" {
			capable++
		}
		if card.GetMigEnabled() {
			enabled++
		}
	}
	switch {
	case d.status == nil:
		return skipped("only the daemon can ask the cards")
	case capable == 0:
		return skipped("no card supports it")
	}
	return fine(fmt.Sprintf("supported by %s, and on for %d", plural(capable, "card"), enabled))
}

func (d doctor) checkMPS() finding {
	if !mps.Installed() {
		return warning("nvidia-cuda-mps-control is not installed, so cards without MIG are only time-sliced", "install the driver's compute utilities")
	}
	return fine("nvidia-cuda-mps-control is installed")
}

func (d doctor) checkCgroups() finding {
	if !d.exists("sys/fs/cgroup/cgroup.controllers") {
		return warning("this host has no cgroup v2, so the driver cannot enforce memory limits", "boot with systemd.unified_cgroup_hierarchy=1")
	}
	return fine("cgroup v2 is mounted")
}

func (d doctor) checkLicence() finding {
	isVGPU := len(d.hardware.VGPUs) > 0 || slices.ContainsFunc(d.status.GetGpus(), func(card *fracgpuv1.Gpu) bool { return card.GetPath() == "vgpu" })
	switch {
	case !isVGPU:
		return skipped("only a vGPU needs one")
	case slices.ContainsFunc(d.status.GetWarnings(), func(w *fracgpuv1.Warning) bool { return w.GetCode() == "unlicensed" }):
		return failure("the vGPU is unlicensed, and so throttled", "`systemctl restart nvidia-gridd`, and see its journal")
	case d.status.GetDriverVersion() == "":
		return skipped("only the daemon can ask the driver")
	}
	return fine("the vGPU is licensed")
}

// rivals are by the first 15 characters of their names, which is all that the kernel keeps.
var rivals = map[string]string{
	"nv-hostengine":   "DCGM keeps the MIG mode from changing",
	"dcgm-exporter":   "dcgm-exporter keeps the MIG mode from changing, and has port 9400",
	"nvidia-mig-mana": "nvidia-mig-manager reshapes the cards",
	"nvidia-mig-part": "nvidia-mig-parted reshapes the cards",
	"nvidia-device-p": "NVIDIA's device plugin gives the same cards to Kubernetes",
}

func (d doctor) checkRivals() finding {
	table, _ := proc.ReadTable()
	var found []string
	for _, siblings := range table {
		for _, process := range siblings {
			if why, rival := rivals[process.Command]; rival {
				found = append(found, fmt.Sprintf("%s (pid %d)", why, process.PID))
			}
		}
	}
	if _, err := os.Stat(filepath.Join(d.root, "tmp/nvidia-mps/control")); err == nil {
		found = append(found, "an MPS daemon that is not fracgpu's takes the clients that name no other")
	}
	if slices.Sort(found); len(found) > 0 {
		return warning(strings.Join(found, "; "), "stop them, or leave their cards to them with `mode: off`")
	}
	return fine("nothing else that manages the cards is running")
}
