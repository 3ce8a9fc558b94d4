# A Team as Huddle leaves it.
apiVersion: huddle.dev/v1alpha1
kind: Team
metadata: {name: speech}
spec:
  namespaces: [speech]
  aliases: [speech/training]
  weight: 2
  minRunTime: 30m
  quotas:
  - nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
    guarantee: {nvidia.com/gpu: 8, memory: 64Gi}
    limit: {nvidia.com/gpu: 256}
    domains: {rack: 1}
status:
  resources:
  - {name: nvidia.com/gpu, guarantee: 8, used: 16, borrowed: 8, fairShare: 20, pastUse: 1.5}
  waitingGangs: 1
  domains:
  - {name: rack b1-r3, nodes: [b1-r3-n1]}
  gpuHours: {2025-12: 1234.5}
  meteredAt: "2026-01-01T11:59:30.250Z"
