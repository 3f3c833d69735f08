name: NVIDIA L4-3Q
pci_device: 0x27b8
pci_subsystem: 0x1733
architecture: ada
memory_mib: 3072
reserved_mib: 654
vgpu: true
instance_type: g6f.large
