# Eight VFs on ens1f0: four with a kernel interface, and four for DPDK.
apiVersion: sriovnetwork.openshift.io/v1
kind: SriovNetworkNodePolicy
metadata:
  name: kernel
spec:
  resourceName: kernel # Pods request openshift.io/kernel.
  nodeSelector: {}
  numVfs: 8
  mtu: 9000
  nicSelector:
    pfNames: ["ens1f0#0-3"]
---
apiVersion: sriovnetwork.openshift.io/v1
kind: SriovNetworkNodePolicy
metadata:
  name: dpdk
spec:
  resourceName: dpdk
  nodeSelector: {}
  numVfs: 8
  deviceType: vfio-pci
  nicSelector:
    pfNames: ["ens1f0#4-7"]
