name: NVIDIA A16-8Q
pci_device: 0x25b6
pci_subsystem: 0x1602
architecture: ampere
memory_mib: 8192
reserved_mib: 654
vgpu: true
