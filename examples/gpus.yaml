# One node's GPUs in four ways. Try: rootport plan --simulate gpu -f examples/gpus.yaml
apiVersion: rootport.dev/v1alpha1
kind: GPUNodePolicy
metadata: {name: whole}
spec: {}
---
apiVersion: rootport.dev/v1alpha1
kind: GPUNodePolicy
metadata: {name: notebooks}
spec:
  priority: 10
  gpuSelector: {indices: [3]}
  sharing: {replicas: 4, rename: true}
---
apiVersion: rootport.dev/v1alpha1
kind: GPUNodePolicy
metadata: {name: inference}
spec:
  priority: 10
  gpuSelector: {indices: [4, 5]}
  mig: {1g.10gb: 2, 2g.20gb: 1, 3g.40gb: 1}
---
apiVersion: rootport.dev/v1alpha1
kind: GPUNodePolicy
metadata: {name: vms}
spec:
  priority: 10
  gpuSelector: {vendor: nvidia, indices: [6, 7]}
  mode: vm-passthrough
