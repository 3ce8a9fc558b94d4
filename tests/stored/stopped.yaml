# A Job that Huddle has suspended, and its Gang.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: ml
  uid: 5b0e1c52-0000-4000-8000-000000000001
  labels: {huddle.dev/stopped: 5b0e1c52-0000-4000-8000-000000000001}
  annotations: {huddle.dev/stopped-gang: Job/train/5b0e1c52-0000-4000-8000-000000000001}
spec:
  suspend: true
  template:
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      restartPolicy: Never
      containers: [{name: main, image: example/app}]
---
apiVersion: huddle.dev/v1alpha1
kind: Gang
metadata: {name: train, namespace: ml}
spec:
  workload: {kind: Job, name: train}
  id: Job/train/5b0e1c52-0000-4000-8000-000000000001
status:
  phase: Waiting
  reason: Preempted
  stopped: {cause: Preempted, by: infer/hotfix, message: infer/hotfix took its place, time: "2026-01-01T11:59:00Z"}
