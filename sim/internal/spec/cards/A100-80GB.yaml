name: NVIDIA A100-SXM4-80GB
pci_device: 0x20b2
architecture: ampere
memory_mib: 81920
cores: 6912
nvlink: switch
mig:
  - {name: 1g.10gb, enum: 0, id: 19, memory_mib: 9728, sms: 14, max: 7, starts: [0, 1, 2, 3, 4, 5, 6], size: 1}
  - {name: 1g.10gb+me, enum: 7, id: 20, memory_mib: 9728, sms: 14, max: 1, starts: [0, 1, 2, 3, 4, 5, 6], size: 1}
  - {name: 1g.20gb, enum: 9, id: 15, memory_mib: 19968, sms: 14, max: 4, starts: [0, 2, 4, 6], size: 2}
  - {name: 2g.20gb, enum: 1, id: 14, memory_mib: 19968, sms: 28, max: 3, starts: [0, 2, 4], size: 2}
  - {name: 3g.40gb, enum: 2, id: 9, memory_mib: 40192, sms: 42, max: 2, starts: [0, 4], size: 4}
  - {name: 4g.40gb, enum: 3, id: 5, memory_mib: 40192, sms: 56, max: 1, starts: [0], size: 4}
  - {name: 7g.80gb, enum: 4, id: 0, memory_mib: 80640, sms: 98, max: 1, starts: [0], size: 8}
