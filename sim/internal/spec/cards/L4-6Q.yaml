name: NVIDIA L4-6Q
pci_device: 0x27b8
pci_subsystem: 0x1735
architecture: ada
memory_mib: 6144
reserved_mib: 654
vgpu: true
instance_type: g6f.2xlarge
