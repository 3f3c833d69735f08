name: NVIDIA A10-4Q
pci_device: 0x2236
pci_subsystem: 0x14bb
architecture: ampere
memory_mib: 4096
reserved_mib: 654
vgpu: true
