name: Tesla T4
pci_device: 0x1eb8
architecture: turing
memory_mib: 15360
cores: 2560
