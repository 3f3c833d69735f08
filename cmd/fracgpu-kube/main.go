// Command fracgpu-kube offers shares of this host's GPUs to Kubernetes. It is a
// kubelet device plugin, and an ordinary client of fracgpud, from which it leases what it offers.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/spf13/pflag"

	"github.com/fracgpu/fracgpu/api"
)

const syncInterval = 2 * time.Second

type options struct {
	socket, config, nvidiaConfig, pluginDir, podResources, labelFile string
}

func main() {
	var opts options
	pflag.StringVar(&opts.socket, "socket", "", "fracgpud's socket (default $FRACGPU_SOCKET, or /run/fracgpu/fracgpu.sock)")
	pflag.StringVar(&opts.config, "config", "/etc/fracgpu/kube.yaml", "which part of the host the cluster gets")
	pflag.StringVar(&opts.nvidiaConfig, "nvidia-config", "", "the configuration file of NVIDIA's device plugin, for its migStrategy and sharing")
	pflag.StringVar(&opts.pluginDir, "plugin-dir", "/var/lib/kubelet/device-plugins", "the kubelet's folder for device plugins")
	pflag.StringVar(&opts.podResources, "pod-resources", "/var/lib/kubelet/pod-resources/kubelet.sock", "the kubelet's pod-resources socket")
	pflag.StringVar(&opts.labelFile, "label-file", "/etc/kubernetes/node-feature-discovery/features.d/fracgpu", "Node Feature Discovery's local file; empty for none")
	pflag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := run(ctx, opts)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "fracgpu-kube:", err)
		os.Exit(1)
	}
}

// run leaves its leases in place when it ends, since pods go on running on them.
func run(ctx context.Context, opts options) error {
	plan, err := loadPlan(opts.config, opts.nvidiaConfig)
	if err != nil {
		return err
	}
	daemon, err := api.Dial(opts.socket)
	if err != nil {
		return err
	}
	defer daemon.Close()
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer watcher.Close()
	if err := watcher.Add(opts.pluginDir); err != nil {
		return fmt.Errorf("watching the kubelet's folder %s: %w", opts.pluginDir, err)
	}

	h := &holder{daemon: daemon, plan: plan, podResources: opts.podResources}
	plugins := map[string]*plugin{}
	defer func() {
		for _, p := range plugins {
			p.stop()
		}
	}()
	for lastProblem := ""; ; {
		// While the daemon is away, the last devices stay on offer: their leases outlive it.
		shares, err := h.sync(ctx)
		if shares != nil {
			offer(plugins, shares, plan, opts.pluginDir)
			if labelErr := writeLabels(opts.labelFile, shares); err == nil {
				err = labelErr
			}
		}
		for _, p := range plugins {
			if registerErr := p.ensureRegistered(ctx); err == nil {
				err = registerErr
			}
		}
		if problem := fmt.Sprint(err); problem != lastProblem && err != nil {
			slog.Warn("will try again", "error", err)
		}
		lastProblem = fmt.Sprint(err)

		select {
		case <-ctx.Done():
			return nil
		case event := <-watcher.Events:
			for _, p := range plugins {
				p.notice(event)
			}
		case err := <-watcher.Errors:
			slog.Warn("events of the kubelet's folder were lost", "error", err)
		case <-time.After(syncInterval):
		}
	}
}

func offer(plugins map[string]*plugin, shares []held, plan plan, dir string) {
	byResource := map[string][]held{}
	for _, share := range shares {
		if byResource[share.resource] = append(byResource[share.resource], share); plugins[share.resource] == nil {
			plugins[share.resource] = newPlugin(share.resource, dir, plan.oneReplicaOnly())
		}
	}
	for resource, p := range plugins {
		p.onlyResource.Store(len(byResource) == 1)
		p.set(byResource[resource])
	}
}
