# Six teams share the six nodes of ../nodes.yaml, which have 48 GPUs. 40 of them are guaranteed.
apiVersion: huddle.dev/v1alpha1
kind: Team
metadata: {name: research}  # a parent: its guarantee is the sum of its children's
spec: {weight: 2}
---
apiVersion: huddle.dev/v1alpha1
kind: Team
metadata: {name: speech}
spec:
  namespaces: [speech]
  parent: research
  quotas:
  - guarantee: {nvidia.com/gpu: 16}
    domains: {rack: 1}  # as one whole rack
---
apiVersion: huddle.dev/v1alpha1
kind: Team
metadata: {name: vision}
spec:
  namespaces: [vision]
  parent: research
  quotas:
  - guarantee: {nvidia.com/gpu: 8}
---
apiVersion: huddle.dev/v1alpha1
kind: Team
metadata: {name: robotics}
spec:
  namespaces: [robotics]
  parent: research
  minRunTime: 30m
---
apiVersion: huddle.dev/v1alpha1
kind: Team
metadata: {name: search}
spec:
  namespaceSelector: {matchLabels: {team: search}}
  quotas:
  - nodeSelector: {matchLabels: {cloud.google.com/gce-topology-block: b2}}
    guarantee: {nvidia.com/gpu: 16}
---
apiVersion: huddle.dev/v1alpha1
kind: Team
metadata: {name: ads}
spec:
  namespaces: [ads]
---
apiVersion: huddle.dev/v1alpha1
kind: Team
metadata: {name: interns}
spec:
  namespaces: [interns]
  weight: 0  # only what nobody else wants
  quotas:
  - limit: {nvidia.com/gpu: 8}
