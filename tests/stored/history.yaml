apiVersion: v1
kind: ConfigMap
metadata: {name: huddle-history, namespace: huddle-system}
data:
  history: eJyrVipLLSrOzM9TsjLUUSpJzUvMKylWsqpWys1RsoqOVsory0zJTNRLzs/VTy8oVdIxM9ExMzDQM9AxNAJRsTqDXkleaU4OmIiNrdVRys0vS4X6T784NzEH6EtDCwMo0DOorQUA0XlPlw==
