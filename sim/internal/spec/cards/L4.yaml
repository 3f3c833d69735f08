name: NVIDIA L4
pci_device: 0x27b8
architecture: ada
memory_mib: 23034
cores: 7424
