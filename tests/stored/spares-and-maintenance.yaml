# A Gang with a spare node, and a maintenance window with the gangs that are in its way.
apiVersion: huddle.dev/v1alpha1
kind: Gang
metadata: {name: train, namespace: ml}
spec:
  workload: {kind: Pod, name: train}
  id: Pod/train/alone-0a1b
status:
  phase: Bound
  spares: [b1-r2-n3]
---
apiVersion: huddle.dev/v1alpha1
kind: Reservation
metadata: {name: firmware}
spec:
  maintenance: true
  nodeSelector: {matchLabels: {cloud.google.com/gce-topology-subblock: b1-r1}}
  start: '2027-03-05T08:00:00Z'
status:
  phase: Scheduled
  message: 'will still be there: ml/pretrain; to be moved: ml/finetune'
  nodes: [b1-r1-n1, b1-r1-n2]
  size: 2
  nodesInUse: 2
  remaining:
  - {namespace: ml, name: pretrain, nodes: [b1-r1-n1], endsAt: '2027-03-08T08:00:00Z', message: it has no restart cost}
  moving:
  - {namespace: ml, name: finetune, nodes: [b1-r1-n2], movesAt: '2027-03-05T07:35:00Z'}
