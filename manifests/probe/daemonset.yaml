apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: huddle-probe
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle-probe}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: huddle-probe}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: huddle-probe}
    spec:
      serviceAccountName: huddle-probe
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
      - operator: Exists  # edge and GPU nodes are often tainted
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: probe
        image: huddle
        args: [probe, "--address=$(POD_IP)", "--port=9473"]
        env:
        - name: POD_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        ports:
        - {name: http, containerPort: 9473}
        - {name: echo, containerPort: 9473, protocol: UDP}
        readinessProbe:
          httpGet: {path: /healthz, port: http}
          periodSeconds: 10
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          periodSeconds: 30
          timeoutSeconds: 5
          failureThreshold: 6
        resources:
          requests: {cpu: 10m, memory: 128Mi}
          limits: {memory: 256Mi}  # no CPU limit: throttling would count as distance
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
