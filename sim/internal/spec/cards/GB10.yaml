name: NVIDIA GB10
pci_device: 0x2e12
architecture: blackwell
memory_mib: 122570
cores: 6144
unified_memory: true
