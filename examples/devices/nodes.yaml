# Five nodes that publish their devices through DRA, for `huddle plan`. They have no nvidia.com/gpu.
# Each has two GPUs and one ComputeDomain channel. Clique 1 has two nodes, and clique 2 has three.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  selectors:
  - cel: {expression: 'device.driver == "gpu.nvidia.com"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: compute-domain-default-channel.nvidia.com}
spec:
  selectors:
  - cel: {expression: 'device.driver == "compute-domain.nvidia.com"'}
---
apiVersion: v1
kind: Node
metadata: {name: c1-n1, labels: {nvidia.com/gpu.clique: fabric.1}}
status: {allocatable: {cpu: "72", memory: 480Gi}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c1-n1-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: c1-n1
  pool: {name: c1-n1, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, capacity: {memory: {value: 186Gi}}}
  - {name: gpu-1, capacity: {memory: {value: 186Gi}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c1-n1-channel}
spec:
  driver: compute-domain.nvidia.com
  nodeName: c1-n1
  pool: {name: c1-n1, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
---
apiVersion: v1
kind: Node
metadata: {name: c1-n2, labels: {nvidia.com/gpu.clique: fabric.1}}
status: {allocatable: {cpu: "72", memory: 480Gi}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c1-n2-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: c1-n2
  pool: {name: c1-n2, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, capacity: {memory: {value: 186Gi}}}
  - {name: gpu-1, capacity: {memory: {value: 186Gi}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c1-n2-channel}
spec:
  driver: compute-domain.nvidia.com
  nodeName: c1-n2
  pool: {name: c1-n2, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
---
apiVersion: v1
kind: Node
metadata: {name: c2-n1, labels: {nvidia.com/gpu.clique: fabric.2}}
status: {allocatable: {cpu: "72", memory: 480Gi}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c2-n1-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: c2-n1
  pool: {name: c2-n1, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, capacity: {memory: {value: 186Gi}}}
  - {name: gpu-1, capacity: {memory: {value: 186Gi}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c2-n1-channel}
spec:
  driver: compute-domain.nvidia.com
  nodeName: c2-n1
  pool: {name: c2-n1, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
---
apiVersion: v1
kind: Node
metadata: {name: c2-n2, labels: {nvidia.com/gpu.clique: fabric.2}}
status: {allocatable: {cpu: "72", memory: 480Gi}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c2-n2-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: c2-n2
  pool: {name: c2-n2, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, capacity: {memory: {value: 186Gi}}}
  - {name: gpu-1, capacity: {memory: {value: 186Gi}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c2-n2-channel}
spec:
  driver: compute-domain.nvidia.com
  nodeName: c2-n2
  pool: {name: c2-n2, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
---
apiVersion: v1
kind: Node
metadata: {name: c2-n3, labels: {nvidia.com/gpu.clique: fabric.2}}
status: {allocatable: {cpu: "72", memory: 480Gi}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c2-n3-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: c2-n3
  pool: {name: c2-n3, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, capacity: {memory: {value: 186Gi}}}
  - {name: gpu-1, capacity: {memory: {value: 186Gi}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c2-n3-channel}
spec:
  driver: compute-domain.nvidia.com
  nodeName: c2-n3
  pool: {name: c2-n3, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
