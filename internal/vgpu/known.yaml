# What is known of vGPUs. The configuration's driver section adds to all three lists.

# A vGPU has the device id of its whole card. Only the subsystem id, or the cloud, tells them apart.
vgpus:
  - {device: 0x27b8, subsystem: 0x1733, name: NVIDIA L4-3Q}
  - {device: 0x27b8, subsystem: 0x1735, name: NVIDIA L4-6Q}
  - {device: 0x27b8, subsystem: 0x1737, name: NVIDIA L4-12Q}
  - {device: 0x2236, subsystem: 0x14bb, name: NVIDIA A10-4Q}
  - {device: 0x2236, subsystem: 0x14bd, name: NVIDIA A10-8Q}
  - {device: 0x2236, subsystem: 0x14be, name: NVIDIA A10-12Q}
  - {device: 0x2236, subsystem: 0x14bf, name: NVIDIA A10-24Q}
  - {device: 0x25b6, subsystem: 0x1600, name: NVIDIA A16-2Q}
  - {device: 0x25b6, subsystem: 0x1602, name: NVIDIA A16-8Q}
  - {device: 0x2236, cloud: azure, name: NVIDIA A10 vGPU}
  - {device: 0x25b6, cloud: vultr, name: NVIDIA A16 vGPU}

# The memory of one whole GPU, in the GB that a vGPU's name counts.
parents: {L4: 24, A10: 24, A16: 16, A40: 48, L40S: 48, T4: 16}

# The GRID releases that each EC2 family supports. The bucket's latest/ has been newer than that.
supported:
  g6f: {min: "18.4", max: "19.5"}
  gr6f: {min: "18.4", max: "19.5"}
