# The Gang of a Job that another scheduler has placed, as shadow mode stores it.
apiVersion: huddle.dev/v1alpha1
kind: Gang
metadata:
  name: train
  namespace: ml
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: train, uid: train}]
spec:
  workload: {kind: Job, name: train}
  id: Job/train/train
status:
  phase: Bound
  reason: Shadow
  size: 2
  shadow:
    planned: {spread: {rack: 1}, spreadSummary: 1 rack, nodes: [n1, n2]}
    actual: {spread: {rack: 2}, spreadSummary: 2 racks, nodes: [n1, n3]}
    comparedAt: "2026-01-01T11:59:01Z"
    newestPod: "2026-01-01T11:59:00Z"
