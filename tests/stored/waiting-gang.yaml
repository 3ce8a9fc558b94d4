# A waiting Gang, with its place in the queue, its expected start, its blockers and its remedies.
apiVersion: huddle.dev/v1alpha1
kind: Gang
metadata: {name: next, namespace: ml}
spec:
  workload: {kind: Pod, name: next}
  id: Pod/next/
status:
  phase: Waiting
  reason: InsufficientCapacity
  queuePosition: 1
  expectedStart: '2026-01-01T14:00:00Z'
  blockers:
  - {namespace: speech, name: long, state: Bound, nodes: [b1-r1-n1], cards: [], endsAt: '2026-01-01T14:00:00Z'}
  remedies:
  - wait until 2026-01-01T14:00:00Z for the end of speech/long
