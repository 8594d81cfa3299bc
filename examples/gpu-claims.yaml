# An administrator's catalogue entry, and a tenant's reservation from it. The controller needs --enable-gpu-claims.
apiVersion: rootport.dev/v1alpha1
kind: GPUClass
metadata: {name: h100}
spec:
  resourceName: nvidia.com/gpu
  maxCount: 4
---
apiVersion: rootport.dev/v1alpha1
kind: GPUClaim
metadata: {name: training}
spec:
  className: h100
  count: 2
