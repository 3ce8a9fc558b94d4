# Generated from the models by `make generate`. Do not edit.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- deviceprofiles.yaml
- gangs.yaml
- latencymaps.yaml
- networkprofiles.yaml
- placementpolicies.yaml
- reservations.yaml
- teams.yaml
