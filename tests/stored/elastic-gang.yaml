# The Gang of an elastic job that has given up a pod.
apiVersion: huddle.dev/v1alpha1
kind: Gang
metadata: {name: train, namespace: ml}
spec:
  workload: {kind: Job, name: train}
  id: Job/train/5b0e1c52-0000-4000-8000-000000000007
status:
  phase: Bound
  reason: BelowFullSize
  size: 4
  minSize: 2
  pods: 3/4
  resized: {cause: Shrunk, message: "it gave up 1 pod for infer/hotfix, which has a higher priority", time: "2026-01-01T11:59:00Z"}
