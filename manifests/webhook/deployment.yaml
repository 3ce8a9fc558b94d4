apiVersion: apps/v1
kind: Deployment
metadata:
  name: huddle-webhook
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: webhook}
spec:
  replicas: 2  # both serve
  selector:
    matchLabels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: webhook}
  template:
    metadata:
      labels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: webhook}
    spec:
      serviceAccountName: huddle-webhook
      nodeSelector: {kubernetes.io/os: linux}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: webhook}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: webhook
        image: huddle
        args: [webhook, "--host=", "--namespace=$(POD_NAMESPACE)"]  # an empty host is every address
        env:
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
        ports:
        - {name: https, containerPort: 9443}
        startupProbe:
          httpGet: {path: /healthz, port: https, scheme: HTTPS}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 150
        livenessProbe:
          httpGet: {path: /healthz, port: https, scheme: HTTPS}
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /healthz, port: https, scheme: HTTPS}
          periodSeconds: 5
          timeoutSeconds: 5
        lifecycle:
          preStop:  # it keeps answering until the Service has stopped sending it calls
            exec: {command: [sleep, "5"]}
        resources:
          requests: {cpu: 100m, memory: 128Mi}
          limits: {memory: 512Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
      volumes:
      - name: tmp  # the key passes through here, so it is never on a disk
        emptyDir: {medium: Memory, sizeLimit: 8Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: huddle-webhook
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: webhook}
spec:
  selector: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: webhook}
  ports:
  - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: huddle-webhook
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: webhook}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: webhook}
