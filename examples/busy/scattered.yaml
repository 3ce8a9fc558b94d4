# A Job that another scheduler has placed across both blocks of examples/nodes.yaml.
#
#   huddle top -f examples/nodes.yaml examples/busy/scattered.yaml
apiVersion: v1
kind: Pod
metadata:
  name: wide-0
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: wide, uid: wide, controller: true}]
spec:
  nodeName: b1-r2-n1
  containers:
  - {name: main, image: "registry.k8s.io/pause:3.10", resources: {limits: {nvidia.com/gpu: 8}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: wide-1
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: wide, uid: wide, controller: true}]
spec:
  nodeName: b2-r1-n3
  containers:
  - {name: main, image: "registry.k8s.io/pause:3.10", resources: {limits: {nvidia.com/gpu: 8}}}
status: {phase: Running}
