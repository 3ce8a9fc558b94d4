# A JobSet's gang between two attempts, with room kept on two nodes. Never edit this file.
apiVersion: huddle.dev/v1alpha1
kind: Gang
metadata:
  name: w
  namespace: default
  ownerReferences: [{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, name: w, uid: u}]
spec:
  workload: {kind: JobSet, name: w}
  id: JobSet/w/u
status:
  phase: Waiting
  reason: Restarting
  assignment: 1:eJyLjlYqzy/K1jXQN1DSUUoy1C0y1M0zBDINDI2MTUzNzC0sE0EySjrRsbE6cMWGCMVGqIoNYYpjAQUCFeA=
  granted: {pods: 2, accelerators: 16}
  standing: {since: '2026-01-01T09:00:00Z', priority: 0, kueue: false, graceRestoredAt: '2026-01-01T12:00:20.000Z'}
  absence: {since: '2026-01-01T11:59:00.000Z', emptied: '2026-01-01T11:59:30.000Z'}
