# What release 0.1 stores, caught in mid-commit. Never edit this file.
apiVersion: huddle.dev/v1alpha1
kind: Gang
metadata: {name: train, namespace: ml}
spec:
  workload: {kind: Pod, name: train}
  id: Pod/train/
status:
  conditions:
  - {type: Started, status: 'False', reason: Started, message: '', lastTransitionTime: '2026-01-01T11:59:58Z'}
  phase: Placed
  reason: Binding
  message: its pods are being pinned and bound
  size: 2
  pods: 0/2
  spread: {kubernetes.io/hostname: 2}
  spreadSummary: 2 nodes
  optimal: true
  lowerBound: {kubernetes.io/hostname: 2}
  solveSeconds: 0.002
  assignment: 1:eJyLjlbSty0pSszM0zVQ0lFKMtQtMtTNMwQyDaBANzExEchV0omOjdVBqDaEqjZCUW2IrDoWAE9RFxQ=
  victims: []
  reservation: ''
  heldNodes: []
  unmodelled: []
  leaderEpoch: 3
---
apiVersion: huddle.dev/v1alpha1
kind: PlacementPolicy
metadata: {name: all-fields}
spec:
  levels:
  - {name: rack, nodeLabel: example.com/rack}
  namespaceSelector:
    matchLabels: {team: a}
  podSelector:
    matchExpressions:
    - {key: app, operator: Exists}
  schedulerNames: [volcano]
  nodeSelector:
    matchLabels: {pool: gpu}
  defaults: {huddle.dev/required-level: rack}
  solveTimeLimit: 5s
  bindDeadline: 2m
  pipelineWeight: 0.5
  preemption: true
  starvation: {after: 30m, maxHolds: 2}
  shadow: false
  edge:
    cloudNodeSelector:
      matchLabels: {role: cloud}
    movePods: true
    moveAfter: 10m
---
apiVersion: huddle.dev/v1alpha1
kind: Reservation
metadata: {name: launch}
spec:
  nodeCount: 1
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  requiredLevel: rack
  start: '2026-01-01T00:00:00Z'
  end: '2026-02-01T00:00:00Z'
  namespaces: [research]
  taint: true
  fill:
    order: [a, b]
    extraNodes: 1
    promote:
    - {class: b, over: a, ratio: 20}
status:
  phase: Active
  message: ''
  nodes: [b1-r3-n1]
  nodesInUse: 0
---
apiVersion: huddle.dev/v1alpha1
kind: LatencyMap
metadata: {name: wan}
spec:
  siteLabel: topology.kubernetes.io/region
  source:
    inline: {matrix: 'from,  paris, oslo, iowa

        paris, 0.4,   28,   105

        oslo,  29,    0.3,  130

        iowa,  105,   130,  0.2

        '}
---
apiVersion: huddle.dev/v1alpha1
kind: NetworkProfile
metadata: {name: tcpxo-prod}
spec:
  description: GPUDirect-TCPXO on the prod networks
  extends: tcpxo
  namespaceSelector:
    matchLabels: {team: research}
  parameters: {networks: 'prod-1,prod-2,prod-3,prod-4,prod-5,prod-6,prod-7,prod-8', sidecarVersion: v1.0.20}
  sidecar:
    resources:
      requests: {cpu: 2, memory: 1Gi}
---
apiVersion: huddle.dev/v1alpha1
kind: NetworkProfile
metadata: {name: roce}
spec:
  description: RoCE on two rails
  parameters: {networks: 'rail-a,rail-b', trafficClass: 106}
  annotations: {k8s.v1.cni.cncf.io/networks: '{{networks[0]}},{{networks[1]}}'}
  tolerations:
  - {key: example.com/roce, operator: Exists, effect: NoSchedule}
  volumes:
  - name: shared-memory
    emptyDir: {medium: Memory}
  gpuContainers:
    capabilities: [IPC_LOCK]
    env:
    - {name: NCCL_IB_TC, value: '{{trafficClass}}'}
    - {name: NCCL_IB_DISABLE, value: '0', onConflict: Fail}
    volumeMounts:
    - {name: shared-memory, mountPath: /dev/shm, onConflict: Keep}
    resources:
      limits: {example.com/rdma: 1}
---
apiVersion: huddle.dev/v1alpha1
kind: DeviceProfile
metadata: {name: ascend-310p3}
spec:
  chipName: 310P3
  aiCore: 8
  aiCPU: 7
  templates:
  - {name: vir02, aiCore: 2, aiCPU: 2}
  - {name: vir04_3c, aiCore: 4, aiCPU: 3}
---
apiVersion: v1
kind: Pod
metadata:
  annotations: {huddle.dev/gang: train, huddle.dev/gang-size: '2', huddle.dev/rank: '0', huddle.dev/released-gate: huddle.dev/placement,
    huddle.dev/pinned-at: '2026-01-01T11:59:58.120Z'}
  labels: {}
  name: train-0
  namespace: ml
  uid: 00000000-aaaa-bbbb-cccc-dddddddddddd
spec:
  schedulingGates: []
  restartPolicy: Never
  containers:
  - name: main
    image: trainer
    resources:
      limits: {nvidia.com/gpu: '8'}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchFields:
          - key: metadata.name
            operator: In
            values: [b1-r1-n1]
---
apiVersion: v1
kind: Pod
metadata:
  annotations: {huddle.dev/gang: train, huddle.dev/gang-size: '2', huddle.dev/rank: '1'}
  labels: {}
  name: train-1
  namespace: ml
  uid: 00000001-aaaa-bbbb-cccc-dddddddddddd
spec:
  schedulingGates:
  - {name: huddle.dev/placement}
  restartPolicy: Never
  containers:
  - name: main
    image: trainer
    resources:
      limits: {nvidia.com/gpu: '8'}
---
apiVersion: v1
kind: Node
metadata:
  name: b1-r1-n1
  labels: {kubernetes.io/hostname: b1-r1-n1, kubernetes.io/os: linux, kubernetes.io/arch: amd64, cloud.google.com/gce-topology-block: b1,
    cloud.google.com/gce-topology-subblock: b1-r1, cloud.google.com/gce-topology-host: b1-r1-n1}
spec:
  taints: []
status:
  capacity: {cpu: '208', memory: 1872Gi, ephemeral-storage: 6000Gi, pods: '110', nvidia.com/gpu: '8'}
  allocatable: {cpu: '208', memory: 1872Gi, ephemeral-storage: 6000Gi, pods: '110', nvidia.com/gpu: '8'}
  conditions:
  - {type: Ready, status: 'True', reason: KubeletReady}
---
apiVersion: v1
kind: Node
metadata:
  name: b1-r1-n2
  labels: {kubernetes.io/hostname: b1-r1-n2, kubernetes.io/os: linux, kubernetes.io/arch: amd64, cloud.google.com/gce-topology-block: b1,
    cloud.google.com/gce-topology-subblock: b1-r1, cloud.google.com/gce-topology-host: b1-r1-n2}
spec:
  taints: []
status:
  capacity: {cpu: '208', memory: 1872Gi, ephemeral-storage: 6000Gi, pods: '110', nvidia.com/gpu: '8'}
  allocatable: {cpu: '208', memory: 1872Gi, ephemeral-storage: 6000Gi, pods: '110', nvidia.com/gpu: '8'}
  conditions:
  - {type: Ready, status: 'True', reason: KubeletReady}
---
apiVersion: v1
kind: Node
metadata:
  name: b1-r2-n1
  labels: {kubernetes.io/hostname: b1-r2-n1, kubernetes.io/os: linux, kubernetes.io/arch: amd64, cloud.google.com/gce-topology-block: b1,
    cloud.google.com/gce-topology-subblock: b1-r2, cloud.google.com/gce-topology-host: b1-r2-n1}
spec:
  taints: []
status:
  capacity: {cpu: '208', memory: 1872Gi, ephemeral-storage: 6000Gi, pods: '110', nvidia.com/gpu: '8'}
  allocatable: {cpu: '208', memory: 1872Gi, ephemeral-storage: 6000Gi, pods: '110', nvidia.com/gpu: '8'}
  conditions:
  - {type: Ready, status: 'True', reason: KubeletReady}
---
apiVersion: v1
kind: Node
metadata:
  name: b1-r3-n1
  labels: {kubernetes.io/hostname: b1-r3-n1, kubernetes.io/os: linux, kubernetes.io/arch: amd64, cloud.google.com/gce-topology-block: b1,
    cloud.google.com/gce-topology-subblock: b1-r3, cloud.google.com/gce-topology-host: b1-r3-n1}
spec:
  taints: []
status:
  capacity: {cpu: '208', memory: 1872Gi, ephemeral-storage: 6000Gi, pods: '110', nvidia.com/gpu: '8'}
  allocatable: {cpu: '208', memory: 1872Gi, ephemeral-storage: 6000Gi, pods: '110', nvidia.com/gpu: '8'}
  conditions:
  - {type: Ready, status: 'True', reason: KubeletReady}
