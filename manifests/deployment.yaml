apiVersion: apps/v1
kind: Deployment
metadata:
  name: huddle
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: operator}
spec:
  replicas: 2  # one holds the Lease; the other keeps its caches warm
  selector:
    matchLabels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: operator}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: huddle
      nodeSelector: {kubernetes.io/os: linux}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: operator}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: huddle
        image: huddle
        args: [run, "--listen=0.0.0.0:8080"]
        ports:
        - {name: http, containerPort: 8080}
        startupProbe:
          httpGet: {path: /healthz, port: http}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 150
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          requests: {cpu: 500m, memory: 1Gi}
          limits: {memory: 2Gi}  # no CPU limit: throttling would eat into the solver's time limit
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
      volumes:
      - name: tmp
        emptyDir: {sizeLimit: 64Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: huddle
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: operator}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: operator}
