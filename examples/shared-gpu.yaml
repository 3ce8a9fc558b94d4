# Shares of cards: huddle plan -f examples/shared-gpu.yaml -o json
#
#   rack r1: gpu-1   T4 0: 60% in use   T4 1: 60% in use
#   rack r2: gpu-2   T4 0: free         T4 1: free
#            npu-1   Ascend 310P3, cut by templates
#
# `serve` goes to gpu-2, two pods to a card. `embed` takes what is left of a card of gpu-1, and `speech` gets the
# partition vir04_3c. `tune` waits: gpu-1 has enough in all, but on no single card.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels: {cloud.google.com/gce-topology-block: b1, cloud.google.com/gce-topology-subblock: r1}
  annotations:
    hami.io/node-nvidia-register: |
      [{"id": "GPU-1a", "index": 0, "count": 10, "devmem": 15360, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true},
       {"id": "GPU-1b", "index": 1, "count": 10, "devmem": 15360, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true}]
status:
  allocatable: {cpu: "32", memory: 128Gi, pods: "110", nvidia.com/gpu: "20"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  labels: {cloud.google.com/gce-topology-block: b1, cloud.google.com/gce-topology-subblock: r2}
  annotations:
    hami.io/node-nvidia-register: |
      [{"id": "GPU-2a", "index": 0, "count": 10, "devmem": 15360, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true},
       {"id": "GPU-2b", "index": 1, "count": 10, "devmem": 15360, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true}]
status:
  allocatable: {cpu: "32", memory: 128Gi, pods: "110", nvidia.com/gpu: "20"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata:
  name: npu-1
  labels: {cloud.google.com/gce-topology-block: b1, cloud.google.com/gce-topology-subblock: r2}
  annotations:
    huawei.com/node-vnpu-register: "0,die-1a,20,21527,NPU-ASCEND-310P3,true,0,hard,8:"
status:
  allocatable: {cpu: "32", memory: 128Gi, pods: "110", huawei.com/vnpu-number: "20"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  annotations:
    hami.io/vgpu-devices-allocated: "GPU-1a,NVIDIA,9000,60:GPU-1b,NVIDIA,9000,60:;"
spec:
  nodeName: gpu-1
  containers:
  - name: main
    image: notebook
    resources:
      limits: {nvidia.com/gpu: 2, nvidia.com/gpumem: 9000, nvidia.com/gpucores: 60}
status: {phase: Running}
---
apiVersion: batch/v1
kind: Job
metadata: {name: serve}
spec:
  completions: 4
  parallelism: 4
  completionMode: Indexed
  template:
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      restartPolicy: Never
      containers:
      - name: main
        image: serve
        resources:
          limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 7000, nvidia.com/gpucores: 50}
---
apiVersion: batch/v1
kind: Job
metadata: {name: embed}
spec:
  completions: 1
  parallelism: 1
  completionMode: Indexed
  template:
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      restartPolicy: Never
      containers:
      - name: main
        image: embed
        resources:
          limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 1000, nvidia.com/gpucores: 10}
---
apiVersion: batch/v1
kind: Job
metadata: {name: speech}
spec:
  completions: 1
  parallelism: 1
  completionMode: Indexed
  template:
    metadata:
      annotations: {huawei.com/vnpu-mode: hard}
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      restartPolicy: Never
      containers:
      - name: main
        image: speech
        resources:
          limits: {huawei.com/vnpu-number: 1, huawei.com/vnpu-cores: 50}
---
apiVersion: batch/v1
kind: Job
metadata: {name: tune}
spec:
  completions: 1
  parallelism: 1
  completionMode: Indexed
  template:
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      restartPolicy: Never
      containers:
      - name: main
        image: tune
        resources:
          limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 8000, nvidia.com/gpucores: 60}
