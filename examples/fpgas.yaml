# Program FPGAs for each pod. Try: rootport plan --simulate fpga -f examples/fpgas.yaml
apiVersion: rootport.dev/v1alpha1
kind: FpgaNodePolicy
metadata: {name: regions}
spec:
  mode: region
---
# Pods in the namespace of this object may then ask for fpga.intel.com/nlb3.
apiVersion: fpga.intel.com/v2
kind: AcceleratorFunction
metadata: {name: nlb3}
spec:
  mode: region
  interfaceId: 69528db6eb31577a8c3668f9faa081f6
  afuId: f7df405cbd7acf7222f144b0b93acd18
