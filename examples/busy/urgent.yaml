# A job of high priority that needs a whole rack, for the cluster of running.yaml.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 1000
---
apiVersion: batch/v1
kind: Job
metadata: {name: hotfix}
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    metadata:
      annotations:
        huddle.dev/required-level: rack
    spec:
      priorityClassName: urgent
      schedulingGates: [{name: huddle.dev/placement}]
      restartPolicy: Never
      containers: [{name: main, image: example/trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
