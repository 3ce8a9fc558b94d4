# Whoever has view, edit or admin in a namespace may read its Gangs. A Gang holds capacity, so none may write one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: huddle-view
  labels:
    app.kubernetes.io/name: huddle
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [huddle.dev]
  resources: [gangs]
  verbs: [get, list, watch]
