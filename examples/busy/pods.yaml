# Two pods that already run on the nodes of examples/nodes.yaml. No rack then has three free nodes.
#
#   huddle explain train --now 2026-01-31T09:00:00Z -f examples/nodes.yaml examples/busy/pods.yaml examples/job.yaml
apiVersion: v1
kind: Pod
metadata:
  name: notebook
spec:
  nodeName: b1-r1-n1
  activeDeadlineSeconds: 28800  # 8 hours
  containers:
  - {name: main, image: "registry.k8s.io/pause:3.10", resources: {limits: {nvidia.com/gpu: 8}}}
status: {phase: Running, startTime: "2026-01-31T09:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  name: evaluate
spec:
  nodeName: b2-r1-n1
  activeDeadlineSeconds: 600
  containers:
  - {name: main, image: "registry.k8s.io/pause:3.10", resources: {limits: {nvidia.com/gpu: 8}}}
status: {phase: Running, startTime: "2026-01-31T09:00:00Z"}
