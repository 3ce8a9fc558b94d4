# One node with two T4 cards that HAMi shares.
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
