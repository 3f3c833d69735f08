// Command fracgpu-kube offers shares of this host's GPUs to Kubernetes.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/fracgpu/fracgpu/internal/kube"
)

func main() {
	var opts kube.Options
	pflag.StringVar(&opts.Socket, "socket", "", "fracgpud's socket (default $FRACGPU_SOCKET, or /run/fracgpu/fracgpu.sock)")
	pflag.StringVar(&opts.Config, "config", "/etc/fracgpu/kube.yaml", "which part of the host the cluster gets")
	pflag.StringVar(&opts.NvidiaConfig, "nvidia-config", "", "the configuration file of NVIDIA's device plugin, or its ConfigMap, for migStrategy and sharing")
	pflag.StringVar(&opts.NvidiaConfigName, "nvidia-config-name", "", "the entry of that ConfigMap (default: its only one, or the one named default)")
	pflag.StringVar(&opts.PluginDir, "plugin-dir", "/var/lib/kubelet/device-plugins", "the kubelet's folder for device plugins")
	pflag.StringVar(&opts.PodResources, "pod-resources", "/var/lib/kubelet/pod-resources/kubelet.sock", "the kubelet's pod-resources socket")
	pflag.StringVar(&opts.LabelFile, "label-file", "/etc/kubernetes/node-feature-discovery/features.d/fracgpu", "Node Feature Discovery's local file; empty for none")
	pflag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := kube.Run(ctx, opts)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "fracgpu-kube:", err)
		os.Exit(1)
	}
}
