# 1g.23gb and 3g.90gb are from a second-hand listing, and the two compute profiles of 1g.45gb from another. The rest is scaled.
name: NVIDIA B200
pci_device: 0x2901
architecture: blackwell
memory_mib: 183359
cores: 18944
nvlink: switch
mig:
  - {name: 1g.23gb, enum: 0, id: 19, memory_mib: 22272, sms: 16, max: 7, starts: [0, 1, 2, 3, 4, 5, 6], size: 1}
  - {name: 1g.23gb+me, enum: 7, id: 20, memory_mib: 22272, sms: 16, max: 1, starts: [0, 1, 2, 3, 4, 5, 6], size: 1}
  - {name: 1g.45gb, enum: 9, id: 15, memory_mib: 45312, sms: 32, max: 4, starts: [0, 2, 4, 6], size: 2, plain_sms: 18}
  - {name: 2g.45gb, enum: 1, id: 14, memory_mib: 45312, sms: 36, max: 3, starts: [0, 2, 4], size: 2}
  - {name: 3g.90gb, enum: 2, id: 9, memory_mib: 91648, sms: 72, max: 2, starts: [0, 4], size: 4}
  - {name: 4g.90gb, enum: 3, id: 5, memory_mib: 91648, sms: 72, max: 1, starts: [0], size: 4}
  - {name: 7g.180gb, enum: 4, id: 0, memory_mib: 182784, sms: 148, max: 1, starts: [0], size: 8}
