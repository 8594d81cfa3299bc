apiVersion: sriovnetwork.openshift.io/v1
kind: SriovNetworkNodePolicy
metadata: {name: kernel}
spec:
  resourceName: kernel
  numVfs: 8
  mtu: 9000
  nicSelector: {pfNames: ["ens1f0#0-3"]}
---
apiVersion: sriovnetwork.openshift.io/v1
kind: SriovNetworkNodePolicy
metadata: {name: dpdk}
spec:
  resourceName: dpdk
  numVfs: 8
  deviceType: vfio-pci
  nicSelector: {pfNames: ["ens1f0#4-7"]}
