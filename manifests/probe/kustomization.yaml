# Optional. Apply it after the base: kubectl apply -k manifests/probe
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rbac.yaml
- daemonset.yaml
- networkpolicy.yaml
images:
- name: huddle
  newName: huddle  # as in the base
  newTag: 0.2.0
