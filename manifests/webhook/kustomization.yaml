# Optional. Apply it after the base: kubectl apply -k manifests/webhook
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rbac.yaml
- deployment.yaml
- configuration.yaml
images:
- name: huddle
  newName: huddle  # the same image as in ../kustomization.yaml
  newTag: 0.2.0
