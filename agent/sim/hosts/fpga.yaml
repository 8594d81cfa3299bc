version: 1
fpga:
  - {pciAddress: "0000:6f:00.0"}
  - {pciAddress: "0000:e4:00.0", numaNode: 1}
