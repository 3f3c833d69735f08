name: NVIDIA A10G
pci_device: 0x2237
architecture: ampere
memory_mib: 23028
cores: 9216
