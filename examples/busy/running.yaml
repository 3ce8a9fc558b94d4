# What runs on the nodes of ../nodes.yaml, as a dump of the cluster would show it. It is for `huddle plan -f`.
#
#   block b1: rack r1 [sweep] [notebook], rack r2 [free]        block b2: rack r1 [tune] [free] [free]
apiVersion: batch/v1
kind: Job
metadata: {name: tune, uid: tune}
spec:
  completionMode: Indexed
  completions: 1
  parallelism: 1
  template:
    metadata:
      annotations:
        huddle.dev/duration: 4h
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      restartPolicy: Never
      containers: [{name: main, image: example/trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: tune-0
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: tune, uid: tune, controller: true}]
  annotations:
    batch.kubernetes.io/job-completion-index: "0"
    huddle.dev/released-gate: huddle.dev/placement
    huddle.dev/duration: 4h
spec:
  nodeName: b2-r1-n1
  containers: [{name: main, image: example/trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running}
---
apiVersion: batch/v1
kind: Job
metadata: {name: sweep, uid: sweep}
spec:
  completionMode: Indexed
  completions: 1
  parallelism: 1
  template:
    metadata:
      annotations:
        huddle.dev/restart-cost: 10m
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      restartPolicy: Never
      containers: [{name: main, image: example/trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: sweep-0
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: sweep, uid: sweep, controller: true}]
  annotations:
    batch.kubernetes.io/job-completion-index: "0"
    huddle.dev/released-gate: huddle.dev/placement
    huddle.dev/restart-cost: 10m
spec:
  nodeName: b1-r1-n1
  containers: [{name: main, image: example/trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running}
---
# This pod did not go through Huddle.
apiVersion: v1
kind: Pod
metadata: {name: notebook}
spec:
  nodeName: b1-r1-n2
  containers: [{name: main, image: example/notebook, resources: {limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running}
