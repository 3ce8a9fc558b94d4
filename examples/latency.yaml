# Five nodes at three sites, and pods that must stay near a site or a workload:
#   huddle plan -f examples/latency.yaml -o json
apiVersion: v1
kind: NodeList
items:
  - metadata: {name: paris-1, labels: {topology.kubernetes.io/region: paris}}
    status: {allocatable: {cpu: "8", memory: 16Gi}}
  - metadata: {name: paris-2, labels: {topology.kubernetes.io/region: paris}}
    status: {allocatable: {cpu: "8", memory: 16Gi}}
  - metadata: {name: oslo-1, labels: {topology.kubernetes.io/region: oslo}}
    status: {allocatable: {cpu: "8", memory: 16Gi}}
  - metadata: {name: oslo-2, labels: {topology.kubernetes.io/region: oslo}}
    status: {allocatable: {cpu: "8", memory: 16Gi}}
  - metadata: {name: iowa-1, labels: {topology.kubernetes.io/region: iowa, kubernetes.io/role: cloud}}
    status: {allocatable: {cpu: "64", memory: 256Gi}}
---
apiVersion: huddle.dev/v1alpha1
kind: LatencyMap
metadata: {name: wan}
spec:
  siteLabel: topology.kubernetes.io/region
  source:
    inline:
      matrix: |
        from,  paris, oslo, iowa
        paris, 0.4,   28,   105
        oslo,  29,    0.3,  130
        iowa,  105,   130,  0.2
---
apiVersion: huddle.dev/v1alpha1
kind: PlacementPolicy
metadata: {name: edge}
spec:
  edge:
    cloudNodeSelector: {matchLabels: {kubernetes.io/role: cloud}}
    movePods: true
---
# Both replicas run within 30 ms of Paris, and each has a backup node in that range.
apiVersion: apps/v1
kind: Deployment
metadata: {name: ingest}
spec:
  replicas: 2
  selector: {matchLabels: {app: ingest}}
  template:
    metadata:
      labels: {app: ingest}
      annotations: {huddle.dev/max-latency: paris=30ms, huddle.dev/backup: "true"}
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      containers:
        - {name: main, image: example.com/ingest, resources: {requests: {cpu: "2", memory: 4Gi}}}
---
# A delay_ label is a bound in milliseconds that also asks for a backup. It shares the room of ingest.
apiVersion: apps/v1
kind: Deployment
metadata: {name: detector}
spec:
  selector: {matchLabels: {app: detector}}
  template:
    metadata:
      labels: {app: detector, delay_oslo: "5"}
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      containers:
        - {name: main, image: example.com/detector, resources: {requests: {cpu: "2", memory: 4Gi}}}
---
# Within 1 ms of wherever detector runs.
apiVersion: apps/v1
kind: Deployment
metadata: {name: cache}
spec:
  selector: {matchLabels: {app: cache}}
  template:
    metadata:
      labels: {app: cache}
      annotations: {huddle.dev/max-latency: detector=1ms}
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      containers:
        - {name: main, image: example.com/cache, resources: {requests: {cpu: "1", memory: 2Gi}}}
---
# No bound, so it goes to the cloud.
apiVersion: apps/v1
kind: Deployment
metadata: {name: reports}
spec:
  selector: {matchLabels: {app: reports}}
  template:
    metadata:
      labels: {app: reports}
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      containers:
        - {name: main, image: example.com/reports, resources: {requests: {cpu: "1", memory: 2Gi}}}
