# Build it from packaging/kubernetes/Containerfile.
image: fracgpu-kube:latest

# The part of each host that the cluster gets.
offers:
  - share: whole

# The configuration of NVIDIA's device plugin, for its migStrategy and sharing.
nvidiaConfig: {}

kubeletDir: /var/lib/kubelet
nodeSelector: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
