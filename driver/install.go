package driver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fracgpu/fracgpu/internal/vgpu"
)

// answerPatience is how long a freshly loaded driver gets to show its card, and then its licence.
const answerPatience = time.Minute

// job is one attempt to get the vGPU working.
type job struct {
	*Manager
	host
	settings Settings
	hardware vgpu.Hardware
}

// installerArgs returns the options for the installer of that version, which is empty where the file's name does not tell.
func (j job) installerArgs(version vgpu.Version, dkms bool) []string {
	// The installer test-loads nvidia-drm and stops if that fails, as it does on cloud images. CUDA does not need that module.
	args := []string{"--silent", "--no-questions", "--ui=none", "--no-drm"}
	if dkms {
		args = append(args, "--dkms")
	}
	switch {
	case version == "" || version.Compare("560.0") >= 0:
		return append(args, "--kernel-module-type="+j.settings.ModuleType)
	case j.settings.ModuleType == "open":
		return append(args, "-m=kernel-open")
	}
	return args // older installers build the proprietary module unless told otherwise
}

// plan returns the steps of a full install in words, and changes nothing.
func (j job) plan(ctx context.Context) ([]string, error) {
	if err := j.check(j.readRecord().Attempted); err != nil {
		return nil, err
	}
	installer, err := choose(ctx, j.client, j.settings, j.hardware)
	if err != nil {
		return nil, err
	}
	commands, err := j.packageCommands()
	var steps []string
	for _, command := range commands {
		steps = append(steps, "run "+command.String())
	}
	return append(steps,
		fmt.Sprintf("fetch %s into %s, and verify it", installer.Location, j.dir),
		fmt.Sprintf("run it with %s, for %s at most", strings.Join(j.installerArgs(installer.Version, true), " "), j.settings.Timeout),
		"load the modules nvidia and nvidia-uvm", "start "+gridd, "confirm that the card answers and is licensed"), err
}

// limited runs a step within the time limit.
func (j job) limited(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, j.settings.Timeout.Duration, fmt.Errorf("it took longer than driver.timeout, %s", j.settings.Timeout))
	defer cancel()
	return step(ctx)
}

func (j job) runLimited(ctx context.Context, program string, args ...string) error {
	return j.limited(ctx, func(ctx context.Context) error { return j.run(ctx, program, args...) })
}

// repair does the least that gets the card to answer: loading the module, building it for a new kernel, or a full install.
func (j job) repair(ctx context.Context) error {
	record := j.readRecord()
	j.step("checking", "checking the host")
	// The module of an install that was cut short may load, with half of its libraries missing.
	if (record.Installed || !record.Attempted) && j.find("nvidia-smi") != "" && j.load(ctx, 5*time.Second) == nil {
		return nil
	}
	if err := j.check(record.Attempted); err != nil {
		return err
	}
	if record.Installed && record.Kernel != j.kernel() && j.find("dkms") != "" {
		err := j.installPackages(ctx)
		if err == nil {
			j.step("installing", "building the module for kernel "+j.kernel())
			err = j.runLimited(ctx, "dkms", "autoinstall", "-k", j.kernel())
		}
		if err == nil && j.load(ctx, answerPatience) == nil {
			return j.updateRecord(func(r *installRecord) { r.Kernel = j.kernel() })
		}
	} else if record.Installed && record.Boot == j.Boot && j.staleModule(record.Version) != nil {
		return j.staleModule(record.Version)
	}
	return j.install(ctx)
}

func (j job) install(ctx context.Context) error {
	j.step("choosing", "choosing a driver from "+j.settings.Source)
	installer, err := choose(ctx, j.client, j.settings, j.hardware)
	if err != nil {
		return err
	}
	j.update(func(s *Status) { s.Version = string(installer.Version) })
	if err := j.checkSpace(installer.Size); err != nil {
		return err
	}
	if err := j.installPackages(ctx); err != nil {
		return err
	}

	j.step("downloading", "downloading "+filepath.Base(installer.Location))
	f := fetcher{client: j.client, dir: j.dir, stall: 30 * time.Second, progress: j.progress}
	var file string
	err = j.limited(ctx, func(ctx context.Context) (err error) {
		file, err = f.fetch(ctx, installer)
		return err
	})
	if err != nil {
		return err
	}

	j.step("installing", "building and installing the driver, which takes about four minutes")
	if err := j.updateRecord(func(r *installRecord) { r.Attempted, r.Installed = true, false }); err != nil {
		return err
	}
	if err := j.runLimited(ctx, "/bin/sh", file, "--check"); err != nil {
		return errors.Join(fmt.Errorf("the installer's own check: %w", err), os.Remove(file))
	}
	args := j.installerArgs(installer.Version, j.find("dkms") != "")
	if err := j.runLimited(ctx, "/bin/sh", append([]string{file}, args...)...); err != nil {
		return fmt.Errorf("the installer: %w", err)
	}
	if err := j.updateRecord(func(r *installRecord) {
		r.Installed = true
		r.Version = installer.Version
		r.Kernel = j.kernel()
		r.Boot = j.Boot
	}); err != nil {
		return err
	}
	if err := j.staleModule(installer.Version); err != nil {
		return err
	}
	return j.load(ctx, answerPatience)
}

func (j job) installPackages(ctx context.Context) error {
	commands, err := j.packageCommands()
	for _, command := range commands {
		j.step("packages", "running "+command.String())
		if err := j.runLimited(ctx, command.argv[0], command.argv[1:]...); err != nil && !command.optional {
			return err
		}
	}
	return err
}

func (j job) staleModule(installed vgpu.Version) error {
	if loaded := readText(j.root, "proc/driver/nvidia/version"); loaded != "" && !strings.Contains(loaded, string(installed)) {
		return blockedError{reboot: true, message: fmt.Sprintf("driver %s is installed, but an older module is still loaded; reboot to finish", installed)}
	}
	return nil
}

func (j job) load(ctx context.Context, patience time.Duration) error {
	j.step("loading", "loading the modules")
	for _, module := range []string{"nvidia", "nvidia-uvm"} {
		if err := j.runLimited(ctx, "modprobe", module); err != nil {
			return err
		}
	}
	return j.await(ctx, patience, func(p Probe) bool { return p.Answers }, "the modules are loaded, but the card does not answer")
}

func (j job) license(ctx context.Context) error {
	j.step("licensing", "starting "+gridd+" and waiting for the licence")
	if err := j.limited(ctx, j.startGridd); err != nil {
		return err
	}
	return j.await(ctx, answerPatience, func(p Probe) bool { return !p.Unlicensed }, gridd+" has not obtained a licence")
}

func (j job) await(ctx context.Context, patience time.Duration, done func(Probe) bool, otherwise string) error {
	for deadline := time.Now().Add(patience); !done(j.Probe(ctx)); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) || ctx.Err() != nil {
			return errors.New(otherwise)
		}
	}
	return nil
}
