version: 1
sriov:
  - {name: ens1f0, pciAddress: "0000:3b:00.0"}
  - {name: ens1f1, pciAddress: "0000:3b:00.1"}
