name: NVIDIA L4-12Q
pci_device: 0x27b8
pci_subsystem: 0x1737
architecture: ada
memory_mib: 12288
reserved_mib: 654
vgpu: true
instance_type: g6f.4xlarge
