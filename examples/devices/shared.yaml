# Each pod takes a quarter of a card that HAMi shares. Apply this file to `huddle sandbox --devices shared`.
apiVersion: batch/v1
kind: Job
metadata:
  name: transcribe
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      schedulingGates:
      - name: huddle.dev/placement
      restartPolicy: Never
      containers:
      - name: main
        image: registry.k8s.io/pause:3.10
        resources:
          limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 4000, nvidia.com/gpucores: 25}
