# VFs for jobs that must not be interrupted: later edits wait for their holders to end.
apiVersion: sriovnetwork.openshift.io/v1
kind: SriovNetworkNodePolicy
metadata:
  name: training
spec:
  resourceName: training
  nodeSelector:
    example.com/role: training
  numVfs: 4
  disruption: Wait
  nicSelector:
    vendor: "8086"
    rootDevices: ["0000:3b:00.1"]
