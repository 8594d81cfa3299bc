version: 1
sriov:
  - &nic {name: ens1f0, pciAddress: "0000:17:00.0", deviceID: 159b, vfDeviceID: "1889", driver: ice, totalVfs: 128}
  - {<<: *nic, name: ens2f0, pciAddress: "0000:31:00.0"}
  - {<<: *nic, name: ens3f0, pciAddress: "0000:4b:00.0"}
  - {<<: *nic, name: ens4f0, pciAddress: "0000:65:00.0"}
  - {<<: *nic, name: ens5f0, pciAddress: "0000:98:00.0", numaNode: 1}
  - {<<: *nic, name: ens6f0, pciAddress: "0000:b1:00.0", numaNode: 1}
  - {<<: *nic, name: ens7f0, pciAddress: "0000:ca:00.0", numaNode: 1}
  - {<<: *nic, name: ens8f0, pciAddress: "0000:e3:00.0", numaNode: 1}
