# A queue for the cluster of running.yaml. The oldest job needs a whole rack, and two later ones would fit now.
apiVersion: batch/v1
kind: Job
metadata: {name: large, creationTimestamp: "2026-01-31T08:00:00Z"}
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    metadata:
      annotations:
        huddle.dev/required-level: rack
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      restartPolicy: Never
      containers: [{name: main, image: example/trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: long}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations:
        huddle.dev/duration: 3d
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      restartPolicy: Never
      containers: [{name: main, image: example/trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: quick}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations:
        huddle.dev/duration: 1h
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      restartPolicy: Never
      containers: [{name: main, image: example/trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
