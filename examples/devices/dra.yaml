# Each pod claims two GPUs with at least 40 GiB through DRA.
#
#   huddle plan -f examples/devices/nodes.yaml examples/devices/dra.yaml
#
# Or apply this file to `huddle sandbox --devices dra`.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-large-gpus
spec:
  spec:
    devices:
      requests:
      - name: gpus
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 2
          selectors:
          - cel:
              expression: device.capacity["gpu.nvidia.com"].memory.compareTo(quantity("40Gi")) >= 0
---
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      schedulingGates:
      - name: huddle.dev/placement
      restartPolicy: Never
      resourceClaims:
      - {name: gpus, resourceClaimTemplateName: two-large-gpus}
      containers:
      - name: trainer
        image: registry.k8s.io/pause:3.10
        resources:
          claims: [{name: gpus}]
