name: NVIDIA A30
pci_device: 0x20b7
architecture: ampere
memory_mib: 24576
cores: 3584
nvlink: pairs
mig:
  - {name: 1g.6gb, enum: 0, id: 14, memory_mib: 5952, sms: 14, max: 4, starts: [0, 1, 2, 3], size: 1}
  - {name: 1g.6gb+me, enum: 7, id: 21, memory_mib: 5952, sms: 14, max: 1, starts: [0, 1, 2, 3], size: 1}
  - {name: 2g.12gb, enum: 1, id: 5, memory_mib: 11968, sms: 28, max: 2, starts: [0, 2], size: 2}
  - {name: 2g.12gb+me, enum: 8, id: 6, memory_mib: 11968, sms: 28, max: 1, starts: [0, 2], size: 2}
  - {name: 4g.24gb, enum: 3, id: 0, memory_mib: 24000, sms: 56, max: 1, starts: [0], size: 4}
