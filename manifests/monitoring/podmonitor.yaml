# Has the Prometheus Operator scrape both replicas. docs/monitoring.md lists the metrics.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: huddle
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: operator}
  podMetricsEndpoints:
  - {port: http, path: /metrics, interval: 30s}
