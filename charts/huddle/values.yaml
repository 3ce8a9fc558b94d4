# The defaults give the same objects as `kubectl apply -k manifests`. See docs/install.md.

# The operator, the webhook and the probe share one image.
image:
  repository: ""  # required: no image is published, so name the one that you pushed
  tag: ""  # empty: the chart's appVersion
  digest: ""  # such as sha256:...; it takes the place of the tag
  pullPolicy: ""  # empty: Kubernetes chooses
imagePullSecrets: []  # such as [{name: registry}]

# The operator. One replica holds the Lease, and the others keep their caches warm.
replicas: 2
resources:
  requests: {cpu: 500m, memory: 1Gi}
  limits: {memory: 2Gi}  # no CPU limit: throttling would eat into the solver's time limit
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}
extraArgs: []  # more flags of `huddle run`, such as [--shadow]
extraEnv: []

# Adds Huddle's gate and network profiles to pods as they are created. See docs/webhook.md.
webhook:
  enabled: false
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []

# Measures round-trip times between nodes. See docs/latency-maps.md.
probe:
  enabled: false
  resources:
    requests: {cpu: 10m, memory: 128Mi}
    limits: {memory: 256Mi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []

# See docs/monitoring.md. `labels` are added to the object, so that your Prometheus or Grafana selects it.
monitoring:
  podMonitor:  # needs the Prometheus Operator
    enabled: false
    labels: {}
  alerts:  # a PrometheusRule, which needs the Prometheus Operator
    enabled: false
    labels: {}
  dashboard:  # a ConfigMap for Grafana's sidecar
    enabled: false
    labels: {}
