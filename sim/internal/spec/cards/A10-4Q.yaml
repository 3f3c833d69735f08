name: NVIDIA A10-4Q
pci_device: 0x2236
architecture: ampere
memory_mib: 4096
reserved_mib: 654
vgpu: true
