# Three pods join a ComputeDomain, so they get three nodes of one NVLink clique. Each takes all its node's GPUs.
#
#   huddle plan -f examples/devices/nodes.yaml examples/devices/nvl72.yaml
#
# Or apply this file to `huddle sandbox --devices nvl72`.
apiVersion: resource.nvidia.com/v1beta1
kind: ComputeDomain
metadata:
  name: pretrain
spec:
  numNodes: 0
  channel:
    resourceClaimTemplate:
      name: pretrain-channel
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: all-gpus
spec:
  spec:
    devices:
      requests:
      - name: gpus
        exactly: {deviceClassName: gpu.nvidia.com, allocationMode: All}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    spec:
      schedulingGates:
      - name: huddle.dev/placement
      restartPolicy: Never
      resourceClaims:
      - {name: gpus, resourceClaimTemplateName: all-gpus}
      - {name: channel, resourceClaimTemplateName: pretrain-channel}
      containers:
      - name: trainer
        image: registry.k8s.io/pause:3.10
        resources:
          claims: [{name: gpus}, {name: channel}]
