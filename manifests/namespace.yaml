apiVersion: v1
kind: Namespace
metadata:
  name: huddle-system
  labels:
    app.kubernetes.io/name: huddle
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
