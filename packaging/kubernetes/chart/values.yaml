# Build it from packaging/kubernetes/Containerfile.
image: fracgpu-kube:latest

dra:
  # Cut cards as pods ask for them, in place of the device plugin. It needs Kubernetes 1.36.2 or later.
  enabled: false
  # The cards that the cluster may use, by index, UUID or model. Empty means all.
  gpus: []
  # Each of these profiles gets a device class, and the resource nvidia.com/mig-PROFILE.
  profiles: [
    1g.5gb, 1g.6gb, 1g.10gb, 1g.12gb, 1g.18gb, 1g.20gb, 1g.23gb, 1g.24gb, 1g.35gb, 1g.45gb,
    2g.10gb, 2g.12gb, 2g.20gb, 2g.24gb, 2g.35gb, 2g.45gb, 2g.48gb,
    3g.20gb, 3g.40gb, 3g.47gb, 3g.48gb, 3g.71gb, 3g.90gb,
    4g.20gb, 4g.24gb, 4g.40gb, 4g.47gb, 4g.48gb, 4g.71gb, 4g.90gb, 4g.96gb,
    7g.40gb, 7g.80gb, 7g.94gb, 7g.96gb, 7g.141gb, 7g.180gb,
    1g.5gb+me, 1g.6gb+me, 1g.10gb+me, 1g.12gb+me, 1g.18gb+me, 1g.23gb+me, 2g.12gb+me,
  ]

# For the device plugin: the part of each host that the cluster gets.
offers:
  - share: whole

# The configuration of NVIDIA's device plugin, for its migStrategy and sharing.
nvidiaConfig: {}

kubeletDir: /var/lib/kubelet
nodeSelector: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
