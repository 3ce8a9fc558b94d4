# Six 8-GPU nodes with GKE's topology labels. A name spells its place.
#
#   block b1: rack r1 (n1 n2), rack r2 (n1)        block b2: rack r1 (n1 n2 n3)
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: b1-r1-n1
    labels:
      cloud.google.com/gce-topology-block: b1
      cloud.google.com/gce-topology-subblock: r1
      cloud.google.com/gce-topology-host: b1-r1-n1
  status:
    allocatable: {cpu: "96", memory: 1Ti, pods: "110", nvidia.com/gpu: "8"}
- apiVersion: v1
  kind: Node
  metadata:
    name: b1-r1-n2
    labels:
      cloud.google.com/gce-topology-block: b1
      cloud.google.com/gce-topology-subblock: r1
      cloud.google.com/gce-topology-host: b1-r1-n2
  status:
    allocatable: {cpu: "96", memory: 1Ti, pods: "110", nvidia.com/gpu: "8"}
- apiVersion: v1
  kind: Node
  metadata:
    name: b1-r2-n1
    labels:
      cloud.google.com/gce-topology-block: b1
      cloud.google.com/gce-topology-subblock: r2
      cloud.google.com/gce-topology-host: b1-r2-n1
  status:
    allocatable: {cpu: "96", memory: 1Ti, pods: "110", nvidia.com/gpu: "8"}
- apiVersion: v1
  kind: Node
  metadata:
    name: b2-r1-n1
    labels:
      cloud.google.com/gce-topology-block: b2
      cloud.google.com/gce-topology-subblock: r1
      cloud.google.com/gce-topology-host: b2-r1-n1
  status:
    allocatable: {cpu: "96", memory: 1Ti, pods: "110", nvidia.com/gpu: "8"}
- apiVersion: v1
  kind: Node
  metadata:
    name: b2-r1-n2
    labels:
      cloud.google.com/gce-topology-block: b2
      cloud.google.com/gce-topology-subblock: r1
      cloud.google.com/gce-topology-host: b2-r1-n2
  status:
    allocatable: {cpu: "96", memory: 1Ti, pods: "110", nvidia.com/gpu: "8"}
- apiVersion: v1
  kind: Node
  metadata:
    name: b2-r1-n3
    labels:
      cloud.google.com/gce-topology-block: b2
      cloud.google.com/gce-topology-subblock: r1
      cloud.google.com/gce-topology-host: b2-r1-n3
  status:
    allocatable: {cpu: "96", memory: 1Ti, pods: "110", nvidia.com/gpu: "8"}
