version: 1
sriov:
  - {name: ens1f0, pciAddress: "0000:3b:00.0"}
  - {name: ens1f1, pciAddress: "0000:3b:00.1"}
gpu:
  - &gpu {pciAddress: "0000:18:00.0", model: h100, nvswitch: true}
  - {<<: *gpu, pciAddress: "0000:2a:00.0"}
  - {<<: *gpu, pciAddress: "0000:43:00.0"}
  - {<<: *gpu, pciAddress: "0000:5d:00.0"}
  - {<<: *gpu, pciAddress: "0000:9a:00.0", numaNode: 1}
  - {<<: *gpu, pciAddress: "0000:ab:00.0", numaNode: 1}
  - {<<: *gpu, pciAddress: "0000:ba:00.0", numaNode: 1}
  - {<<: *gpu, pciAddress: "0000:db:00.0", numaNode: 1}
fpga:
  - {pciAddress: "0000:6f:00.0"}
  - {pciAddress: "0000:e4:00.0", numaNode: 1}
