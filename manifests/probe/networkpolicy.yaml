# Only the operator may ask for a measurement, and only probes may ping.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: huddle-probe
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle-probe}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: huddle-probe}
  policyTypes: [Ingress]
  ingress:
  - from:
    - podSelector:
        matchLabels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: operator}
    ports:
    - {port: 9473, protocol: TCP}
  - from:
    - podSelector:
        matchLabels: {app.kubernetes.io/name: huddle-probe}
    ports:
    - {port: 9473, protocol: UDP}
