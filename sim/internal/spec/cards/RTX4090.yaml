name: NVIDIA GeForce RTX 4090
pci_device: 0x2684
architecture: ada
memory_mib: 24564
cores: 16384
