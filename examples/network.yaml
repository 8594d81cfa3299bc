# Pods in namespace default can then have the annotation k8s.v1.cni.cncf.io/networks: data.
apiVersion: sriovnetwork.openshift.io/v1
kind: SriovNetwork
metadata: {name: data}
spec:
  resourceName: kernel
  networkNamespace: default
  vlan: 100
  ipam: |
    {"type": "host-local", "subnet": "192.0.2.0/24"}
