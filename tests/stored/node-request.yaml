apiVersion: huddle.dev/v1alpha1
kind: PlacementPolicy
metadata: {name: grow}
spec:
  autoscale:
    provisioningClass: best-effort-atomic-scale-up.autoscaling.x-k8s.io
    parameters: {ValidUntilSeconds: "1800"}
    after: 1m
    timeout: 30m
---
apiVersion: huddle.dev/v1alpha1
kind: Gang
metadata: {name: train, namespace: ml}
spec:
  workload: {kind: Pod, name: train}
  id: Pod/train/
status:
  phase: Waiting
  reason: NeverFits
  autoscale:
    phase: Requested
    reason: Provisioned
    message: the autoscaler has ordered nodes for 2 pods, but none has come
    kind: ProvisioningRequest
    name: huddle-nodes-5d41402abc4b2a76
    lacking: [{rank: 0, count: 2}]
    countedOn: [b1-r1-n1]
    size: {pods: 3, accelerators: 24}
    requestedAt: "2026-01-01T11:55:00Z"
    provisionedAt: "2026-01-01T11:56:00Z"
    changedAt: "2026-01-01T11:56:00Z"
