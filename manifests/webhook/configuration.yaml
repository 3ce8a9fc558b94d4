# The webhook fills this in. It is made here because a role cannot limit `create` to one name.
apiVersion: v1
kind: Secret
metadata:
  name: huddle-webhook
  namespace: huddle-system
  labels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: huddle-webhook
  labels: {app.kubernetes.io/name: huddle, app.kubernetes.io/component: webhook}
webhooks:
- name: pods.huddle.dev
  admissionReviewVersions: [v1]
  clientConfig:  # the webhook writes caBundle
    service: {name: huddle-webhook, namespace: huddle-system, path: /mutate}
  rules:
  - apiGroups: [""]
    apiVersions: [v1]
    resources: [pods]
    operations: [CREATE]
    scope: Namespaced
  namespaceSelector:
    matchExpressions:
    - {key: huddle.dev/webhook, operator: In, values: [enabled]}
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [huddle-system, kube-system]}
  failurePolicy: Ignore
  timeoutSeconds: 5
  sideEffects: None
  reinvocationPolicy: IfNeeded  # another webhook may add the labels that a policy selects
