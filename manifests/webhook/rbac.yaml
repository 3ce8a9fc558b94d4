apiVersion: v1
kind: ServiceAccount
metadata:
  name: huddle-webhook
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: webhook}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: huddle-webhook
  labels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: webhook}
rules:
# What admission decides from. It never reads or writes a pod.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [huddle.dev]
  resources: [networkprofiles]
  verbs: [get, list, watch]
- apiGroups: [huddle.dev]
  resources: [placementpolicies]
  verbs: [list, watch]
# Publish its certificate.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [huddle-webhook]
  verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: huddle-webhook
  labels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: webhook}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: huddle-webhook}
subjects:
- {kind: ServiceAccount, name: huddle-webhook, namespace: huddle-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: huddle-webhook
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: webhook}
rules:
# Share its certificate between replicas.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [huddle-webhook]
  verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: huddle-webhook
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: webhook}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: huddle-webhook}
subjects:
- {kind: ServiceAccount, name: huddle-webhook, namespace: huddle-system}
