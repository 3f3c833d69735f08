# The memory, the cores, the context and the profiles are those of a real card under driver 580.
name: NVIDIA H100 80GB HBM3
pci_device: 0x2330
architecture: hopper
memory_mib: 81559
reserved_mib: 480
cores: 16896
context_mib: 518
nvlink: switch
mig:
  - {name: 1g.10gb, enum: 0, id: 19, memory_mib: 9984, sms: 16, max: 7, starts: [0, 1, 2, 3, 4, 5, 6], size: 1}
  - {name: 1g.10gb+me, enum: 7, id: 20, memory_mib: 9984, sms: 16, max: 1, starts: [0, 1, 2, 3, 4, 5, 6], size: 1}
  - {name: 1g.20gb, enum: 9, id: 15, memory_mib: 20096, sms: 26, max: 4, starts: [0, 2, 4, 6], size: 2}
  - {name: 2g.20gb, enum: 1, id: 14, memory_mib: 20096, sms: 32, max: 3, starts: [0, 2, 4], size: 2}
  - {name: 3g.40gb, enum: 2, id: 9, memory_mib: 40448, sms: 60, max: 2, starts: [0, 4], size: 4}
  - {name: 4g.40gb, enum: 3, id: 5, memory_mib: 40448, sms: 64, max: 1, starts: [0], size: 4}
  - {name: 7g.80gb, enum: 4, id: 0, memory_mib: 81152, sms: 132, max: 1, starts: [0], size: 8}
