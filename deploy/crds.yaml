---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sriovnetworknodepolicies.sriovnetwork.openshift.io
spec:
  group: sriovnetwork.openshift.io
  scope: Namespaced
  names:
    kind: SriovNetworkNodePolicy
    listKind: SriovNetworkNodePolicyList
    plural: sriovnetworknodepolicies
    singular: sriovnetworknodepolicy
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Resource
      type: string
      jsonPath: .spec.resourceName
    - name: Priority
      type: integer
      jsonPath: .spec.priority
    - name: Nodes
      type: integer
      jsonPath: .status.matchedNodes
    - name: Devices
      type: integer
      jsonPath: .status.matchedDevices
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: Asks for VFs on the selected NICs of the selected nodes, as one resource.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              nodeSelector:
                description: Labels that a node must have. Empty selects all.
                type: object
                additionalProperties:
                  type: string
              disruption:
                description: Evict the pods in the way of a change, or Wait for them to end.
                enum:
                - Evict
                - Wait
                default: Evict
                type: string
              resourceName:
                description: Pods request <prefix>/<resourceName>.
                type: string
              numVfs:
                description: VFs on each selected PF.
                type: integer
                minimum: 0
                maximum: 65535
              nicSelector:
                type: object
                properties:
                  vendor:
                    description: The PF's vendor id, like 8086.
                    type: string
                  deviceID:
                    description: The PF's device id, like 158b.
                    type: string
                  rootDevices:
                    description: PCI addresses of PFs.
                    type: array
                    items:
                      type: string
                  pfNames:
                    description: PF names; ens1f0#2-5 takes only VFs 2 to 5.
                    type: array
                    items:
                      type: string
                  netFilter:
                    type: string
                description: Every field that is given must match.
              priority:
                description: The smallest number wins.
                type: integer
                minimum: 0
                maximum: 99
                default: 99
              mtu:
                type: integer
                minimum: 1
                maximum: 65535
                description: The VFs' MTU; the PF's is raised to it if lower.
              deviceType:
                enum:
                - netdevice
                - vfio-pci
                default: netdevice
                type: string
              linkType:
                enum:
                - ETH
                - IB
                - eth
                - ib
                type: string
              eSwitchMode:
                enum:
                - legacy
                - switchdev
                type: string
              vdpaType:
                enum:
                - vhost
                - virtio
                type: string
              isRdma:
                type: boolean
              needVhostNet:
                description: Also give /dev/vhost-net and /dev/net/tun.
                type: boolean
              excludeTopology:
                description: Do not tell kubelet the NUMA node.
                type: boolean
              externallyManaged:
                description: Something else sets the VF count and PF MTU.
                type: boolean
              ignoreCarrier:
                description: Keep VFs healthy while the PF has no carrier.
                type: boolean
              bridge:
                type: object
                properties:
                  ovs:
                    type: object
                    properties:
                      bridge:
                        type: object
                        properties:
                          datapathType:
                            type: string
                          externalIDs:
                            type: object
                            additionalProperties:
                              type: string
                          otherConfig:
                            type: object
                            additionalProperties:
                              type: string
                          failMode:
                            enum:
                            - secure
                            - standalone
                            type: string
                      uplink:
                        type: object
                        properties:
                          interface:
                            type: object
                            properties:
                              type:
                                type: string
                              options:
                                type: object
                                additionalProperties:
                                  type: string
                              externalIDs:
                                type: object
                                additionalProperties:
                                  type: string
                              otherConfig:
                                type: object
                                additionalProperties:
                                  type: string
                              mtuRequest:
                                type: integer
            required:
            - resourceName
            - numVfs
            - nicSelector
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
                  required:
                  - type
                  - status
              matchedNodes:
                type: integer
                description: Nodes where the policy matched a card.
              matchedDevices:
                type: integer
                description: Devices that it puts in its pool, on all nodes.
              notes:
                description: What overrode or blocked it; a few examples.
                type: array
                items:
                  type: string
              lastValidSpec:
                type: object
                description: What stays in force while spec is invalid.
                x-kubernetes-preserve-unknown-fields: true
              lastValidGeneration:
                type: integer
        required:
        - spec
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sriovnetworknodestates.sriovnetwork.openshift.io
spec:
  group: sriovnetwork.openshift.io
  scope: Namespaced
  names:
    kind: SriovNetworkNodeState
    listKind: SriovNetworkNodeStateList
    plural: sriovnetworknodestates
    singular: sriovnetworknodestate
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Sync status
      type: string
      jsonPath: .status.syncStatus
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: One node's NICs. The controller writes spec; the node's agent writes status.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              computed:
                description: Until this is true, the agent changes nothing.
                type: boolean
              paused:
                type: boolean
              disableDrain:
                type: boolean
              useCDI:
                type: boolean
              interfaces:
                type: array
                items:
                  type: object
                  properties:
                    pciAddress:
                      type: string
                    policies:
                      description: Every policy that selects it, overridden or not.
                      type: array
                      items:
                        type: string
                    disruption:
                      enum:
                      - Evict
                      - Wait
                      description: Wait, if any of those policies says so.
                      type: string
                    name:
                      type: string
                    numVfs:
                      type: integer
                    mtu:
                      type: integer
                    linkType:
                      type: string
                    eSwitchMode:
                      type: string
                    externallyManaged:
                      type: boolean
                    vfGroups:
                      type: array
                      items:
                        type: object
                        properties:
                          resourceName:
                            type: string
                          deviceType:
                            type: string
                          vfRange:
                            type: string
                          policyName:
                            type: string
                          mtu:
                            type: integer
                          isRdma:
                            type: boolean
                          vdpaType:
                            type: string
                          needVhostNet:
                            type: boolean
                          excludeTopology:
                            type: boolean
                          ignoreCarrier:
                            type: boolean
                    resourcePrefix:
                      description: Absent means openshift.io.
                      type: string
                  required:
                  - pciAddress
              system:
                type: object
                properties:
                  rdmaMode:
                    enum:
                    - exclusive
                    - shared
                    type: string
          status:
            type: object
            properties:
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
                  required:
                  - type
                  - status
              changes:
                type: array
                items:
                  type: object
                  properties:
                    card:
                      type: string
                    phase:
                      enum:
                      - Applying
                      - Failed
                      - Paused
                      - Refused
                      - Requested
                      - Waiting
                      - Withdrawn
                      type: string
                    message:
                      type: string
                    id:
                      description: Names one attempt at one change; a grant must repeat it.
                      type: string
                    generation:
                      type: integer
                    policies:
                      type: array
                      items:
                        type: string
                    steps:
                      type: array
                      items:
                        type: string
                    devices:
                      description: The devices that the change disturbs.
                      type: array
                      items:
                        type: string
                    holders:
                      type: array
                      items:
                        type: object
                        properties:
                          namespace:
                            type: string
                          name:
                            type: string
                          uid:
                            type: string
                          other:
                            type: string
                          onHost:
                            description: Seen on the host, and not in kubelet's records.
                            type: boolean
                          resource:
                            type: string
                          devices:
                            type: array
                            items:
                              type: string
                    evict:
                      description: Whether the holders may be evicted.
                      type: boolean
                    failed:
                      description: An earlier attempt at this change failed.
                      type: boolean
                    allocatable:
                      description: What the Node shows once withdrawal is seen.
                      type: object
                      additionalProperties:
                        type: integer
                  required:
                  - card
                  - phase
              syncStatus:
                description: InProgress, Succeeded or Failed.
                type: string
              lastSyncError:
                type: string
              observedGeneration:
                description: The last generation that succeeded or failed.
                type: integer
              pools:
                type: array
                items:
                  type: object
                  properties:
                    resource:
                      type: string
                    devices:
                      type: integer
                    healthy:
                      description: Devices that kubelet may hand out, held or not.
                      type: integer
                    problems:
                      type: array
                      items:
                        type: string
                  required:
                  - resource
                  - devices
                  - healthy
              allocations:
                type: array
                items:
                  type: object
                  properties:
                    device:
                      type: string
                    resource:
                      type: string
                    card:
                      type: string
                    policy:
                      type: string
                    namespace:
                      type: string
                    name:
                      type: string
                    uid:
                      type: string
                    problem:
                      type: string
                  required:
                  - device
                  - resource
                  - card
                  - policy
              warnings:
                type: array
                items:
                  type: string
              history:
                description: The latest changes, oldest first.
                type: array
                items:
                  type: object
                  properties:
                    time:
                      type: string
                    card:
                      type: string
                    message:
                      type: string
                  required:
                  - time
                  - card
                  - message
              interfaces:
                type: array
                items:
                  type: object
                  properties:
                    pciAddress:
                      type: string
                    name:
                      type: string
                    vendor:
                      type: string
                    deviceID:
                      type: string
                    altNames:
                      type: array
                      items:
                        type: string
                    netFilter:
                      type: string
                    mac:
                      type: string
                    driver:
                      type: string
                    linkSpeed:
                      type: string
                    linkType:
                      type: string
                    linkAdminState:
                      type: string
                    carrier:
                      type: boolean
                    eSwitchMode:
                      type: string
                    mtu:
                      type: integer
                    numVfs:
                      type: integer
                    totalvfs:
                      type: integer
                    numaNode:
                      type: integer
                    externallyManaged:
                      type: boolean
                    iommu:
                      type: boolean
                    rdma:
                      type: boolean
                    hostUse:
                      description: How the host's own network depends on this PF.
                      type: string
                    originals:
                      type: object
                      description: What will be restored when no policy selects it.
                      x-kubernetes-preserve-unknown-fields: true
                    Vfs:
                      type: array
                      items:
                        type: object
                        properties:
                          pciAddress:
                            type: string
                          vfID:
                            type: integer
                          name:
                            type: string
                          mac:
                            type: string
                          driver:
                            type: string
                          vendor:
                            type: string
                          deviceID:
                            type: string
                          mtu:
                            type: integer
                          guid:
                            type: string
                          inPod:
                            description: Its interface is in another network namespace.
                            type: boolean
                          hostUse:
                            description: How the host's own network depends on this VF.
                            type: string
                        required:
                        - pciAddress
                        - vfID
                    error:
                      description: Why it cannot be read; other fields are as last seen.
                      type: string
                  required:
                  - pciAddress
              system:
                type: object
                properties:
                  rdmaMode:
                    enum:
                    - exclusive
                    - shared
                    type: string
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sriovoperatorconfigs.sriovnetwork.openshift.io
spec:
  group: sriovnetwork.openshift.io
  scope: Namespaced
  names:
    kind: SriovOperatorConfig
    listKind: SriovOperatorConfigList
    plural: sriovoperatorconfigs
    singular: sriovoperatorconfig
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: Cluster-wide settings. Optional; only the object named default counts.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              configDaemonNodeSelector:
                description: The nodes to manage. Empty means every Linux node.
                type: object
                additionalProperties:
                  type: string
              disableDrain:
                description: 'Never evict: every change waits for its holders.'
                type: boolean
              useCDI:
                description: Hand devices to the runtime by CDI name.
                type: boolean
              configDaemonEnvVars:
                description: Accepted for compatibility, and reported as ignored.
                type: object
                additionalProperties:
                  type: string
              configurationMode:
                enum:
                - daemon
                - systemd
                description: Accepted for compatibility, and reported as ignored.
                type: string
              disablePlugins:
                description: Accepted for compatibility, and reported as ignored.
                type: array
                items:
                  enum:
                  - mellanox
                  type: string
              enableInjector:
                description: Accepted for compatibility, and reported as ignored.
                type: boolean
              enableOperatorWebhook:
                description: Accepted for compatibility, and reported as ignored.
                type: boolean
              enableOvsOffload:
                description: Accepted for compatibility, and reported as ignored.
                type: boolean
              featureGates:
                description: Accepted for compatibility, and reported as ignored.
                type: object
                additionalProperties:
                  type: boolean
              logLevel:
                description: Accepted for compatibility, and reported as ignored.
                type: integer
                minimum: 0
                maximum: 2
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
                  required:
                  - type
                  - status
              matchedNodes:
                type: integer
                description: Nodes where the policy matched a card.
              matchedDevices:
                type: integer
                description: Devices that it puts in its pool, on all nodes.
              notes:
                description: What overrode or blocked it; a few examples.
                type: array
                items:
                  type: string
              lastValidSpec:
                type: object
                description: What stays in force while spec is invalid.
                x-kubernetes-preserve-unknown-fields: true
              lastValidGeneration:
                type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sriovnetworkpoolconfigs.sriovnetwork.openshift.io
spec:
  group: sriovnetwork.openshift.io
  scope: Namespaced
  names:
    kind: SriovNetworkPoolConfig
    listKind: SriovNetworkPoolConfigList
    plural: sriovnetworkpoolconfigs
    singular: sriovnetworkpoolconfig
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Max unavailable
      type: string
      jsonPath: .spec.maxUnavailable
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: A set of nodes, with how many of them may be changing at once.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              nodeSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                          type: string
                        values:
                          type: array
                          items:
                            type: string
                      required:
                      - key
                      - operator
                description: Absent selects every node.
              maxUnavailable:
                description: 'Nodes that may be changing at once: a number or a percentage. Default 1.'
                x-kubernetes-int-or-string: true
              rdmaMode:
                enum:
                - exclusive
                - shared
                type: string
              ovsHardwareOffloadConfig:
                type: object
                properties:
                  name:
                    type: string
                description: Accepted for compatibility, and reported as ignored.
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
                  required:
                  - type
                  - status
              matchedNodes:
                type: integer
                description: Nodes where the policy matched a card.
              matchedDevices:
                type: integer
                description: Devices that it puts in its pool, on all nodes.
              notes:
                description: What overrode or blocked it; a few examples.
                type: array
                items:
                  type: string
              lastValidSpec:
                type: object
                description: What stays in force while spec is invalid.
                x-kubernetes-preserve-unknown-fields: true
              lastValidGeneration:
                type: integer
