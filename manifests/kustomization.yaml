apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- crds
- rbac.yaml
- user-roles.yaml
- admission.yaml
- deployment.yaml
images:
- name: huddle
  newName: huddle  # the name you pushed the image under; see docs/install.md
  newTag: 0.2.0
