# The operator needs nothing more: it finds the probes by listing pods, which the base allows.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: huddle-probe
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle-probe}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: huddle-probe
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle-probe}
rules:
# The addresses of the other probes.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: huddle-probe
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle-probe}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: huddle-probe}
subjects:
- {kind: ServiceAccount, name: huddle-probe, namespace: huddle-system}
