apiVersion: v1
kind: ServiceAccount
metadata:
  name: huddle
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: huddle
  labels: {app.kubernetes.io/name: huddle}
rules:
# Pin and ungate pods; taint reserved nodes, and protect promised ones from scale-down.
- apiGroups: [""]
  resources: [pods, nodes]
  verbs: [get, list, watch, patch]
# Advertise the partitions of shared devices.
- apiGroups: [""]
  resources: [nodes/status]
  verbs: [patch]
# Preempt and withdraw. Eviction honours disruption budgets, which deletion would not.
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [""]
  resources: [events]
  verbs: [create]

# What decides where a pod may run, and whether it may be evicted.
- apiGroups: [""]
  resources: [namespaces, persistentvolumes, persistentvolumeclaims]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, devicetaintrules, resourceclaims, resourceclaimtemplates, resourceslices]
  verbs: [list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [list, watch]
# Room is never held for more pods than a namespace's quota could admit.
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [list, watch]
# The partition templates of Ascend chips, where their device plugin keeps them.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [vnpu.virtual-template.config]
  verbs: [get, list, watch]

# Workloads give a gang its size and ranks. The definitions tell which kinds are installed.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list, watch]
- apiGroups: [batch, batch.volcano.sh]
  resources: [jobs]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [list, watch]
- apiGroups: [jobset.x-k8s.io]
  resources: [jobsets]
  verbs: [list, watch]
- apiGroups: [leaderworkerset.x-k8s.io]
  resources: [leaderworkersets]
  verbs: [list, watch]
- apiGroups: [kubeflow.org]
  resources: [pytorchjobs, mpijobs, tfjobs, jaxjobs, paddlejobs, xgboostjobs]
  verbs: [list, watch]
- apiGroups: [ray.io]
  resources: [rayclusters, rayjobs]
  verbs: [list, watch]
- apiGroups: [scheduling.volcano.sh]
  resources: [podgroups]
  verbs: [list, watch, patch]
- apiGroups: [sparkoperator.k8s.io]
  resources: [sparkapplications]
  verbs: [list, watch]
- apiGroups: [scheduler.grove.io]
  resources: [podgangs]
  verbs: [list, watch]
- apiGroups: [scheduling.x-k8s.io, scheduling.run.ai]
  resources: [podgroups]
  verbs: [list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [podgroups, workloads]
  verbs: [list, watch]

# Stop a workload without failing it: suspend it, or deactivate Kueue's Workload for it, and then resume it.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, patch]
- apiGroups: [jobset.x-k8s.io]
  resources: [jobsets]
  verbs: [get, patch]
- apiGroups: [trainer.kubeflow.org]
  resources: [trainjobs]
  verbs: [get, list, patch]
- apiGroups: [kubeflow.org]
  resources: [pytorchjobs, mpijobs, tfjobs, jaxjobs, paddlejobs, xgboostjobs]
  verbs: [get, patch]
- apiGroups: [ray.io]
  resources: [rayclusters, rayjobs]
  verbs: [get, list, patch]
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads]
  verbs: [get, list, patch]
- apiGroups: [kueue.x-k8s.io]
  resources: [localqueues]
  verbs: [list]

# Ask an autoscaler for nodes, under a policy's `autoscale`. An admission policy limits this to Huddle's own objects.
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests, capacitybuffers]
  verbs: [list, create, delete]
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [list, create, delete]

# Huddle's own kinds.
- apiGroups: [huddle.dev]
  resources: [gangs]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [huddle.dev]
  resources: [placementpolicies, reservations, networkprofiles, deviceprofiles, latencymaps, teams]
  verbs: [get, list, watch]
- apiGroups: [huddle.dev]
  resources:
  - placementpolicies/status
  - reservations/status
  - networkprofiles/status
  - deviceprofiles/status
  - latencymaps/status
  - teams/status
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: huddle
  labels: {app.kubernetes.io/name: huddle}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: huddle}
subjects:
- {kind: ServiceAccount, name: huddle, namespace: huddle-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: huddle
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle}
rules:
# Leader election.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
# Round-trip times for a LatencyMap.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch]
# The sizes and run times of past gangs, and the recent moves.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [huddle-history]
  verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: huddle
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: huddle}
subjects:
- {kind: ServiceAccount, name: huddle, namespace: huddle-system}
