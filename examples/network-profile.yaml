# Two profiles of your own. Use them from this file, or apply it and name them on pods:
#   huddle inject --profile roce --profile-file examples/network-profile.yaml -f job.yaml

# A built-in profile with this cluster's network names and sidecar version.
apiVersion: huddle.dev/v1alpha1
kind: NetworkProfile
metadata:
  name: tcpxo-prod
spec:
  description: GPUDirect-TCPXO on the prod networks
  extends: tcpxo
  namespaceSelector:  # where the webhook may apply it
    matchLabels: {team: research}
  parameters:
    networks: prod-1,prod-2,prod-3,prod-4,prod-5,prod-6,prod-7,prod-8
    sidecarVersion: v1.0.20
  sidecar:
    resources:
      requests: {cpu: 2, memory: 1Gi}
---
# A fabric from scratch: RoCE through Multus and a shared RDMA device. The names are made up.
apiVersion: huddle.dev/v1alpha1
kind: NetworkProfile
metadata:
  name: roce
spec:
  description: RoCE on two rails
  parameters:
    networks: rail-a,rail-b
    trafficClass: 106
  annotations:
    k8s.v1.cni.cncf.io/networks: "{{networks[0]}},{{networks[1]}}"
  tolerations:
  - {key: example.com/roce, operator: Exists, effect: NoSchedule}
  volumes:
  - name: shared-memory
    emptyDir: {medium: Memory}
  gpuContainers:
    capabilities: [IPC_LOCK]
    env:
    - {name: NCCL_IB_TC, value: "{{trafficClass}}"}  # the container's own value wins
    - {name: NCCL_IB_DISABLE, value: "0", onConflict: Fail}
    volumeMounts:
    - {name: shared-memory, mountPath: /dev/shm, onConflict: Keep}
    resources:
      limits: {example.com/rdma: 1}
