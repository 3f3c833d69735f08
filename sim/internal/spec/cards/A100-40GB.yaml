name: NVIDIA A100-SXM4-40GB
pci_device: 0x20b0
architecture: ampere
memory_mib: 40960
cores: 6912
nvlink: switch
mig:
  - {name: 1g.5gb, enum: 0, id: 19, memory_mib: 4864, sms: 14, max: 7, starts: [0, 1, 2, 3, 4, 5, 6], size: 1}
  - {name: 1g.5gb+me, enum: 7, id: 20, memory_mib: 4864, sms: 14, max: 1, starts: [0, 1, 2, 3, 4, 5, 6], size: 1}
  - {name: 1g.10gb, enum: 9, id: 15, memory_mib: 9856, sms: 14, max: 4, starts: [0, 2, 4, 6], size: 2}
  - {name: 2g.10gb, enum: 1, id: 14, memory_mib: 9856, sms: 28, max: 3, starts: [0, 2, 4], size: 2}
  - {name: 3g.20gb, enum: 2, id: 9, memory_mib: 19968, sms: 42, max: 2, starts: [0, 4], size: 4}
  - {name: 4g.20gb, enum: 3, id: 5, memory_mib: 19968, sms: 56, max: 1, starts: [0], size: 4}
  - {name: 7g.40gb, enum: 4, id: 0, memory_mib: 40192, sms: 98, max: 1, starts: [0], size: 8}
