# A namespace and a Job for each team. Together they ask for more than the cluster has.
apiVersion: v1
kind: Namespace
metadata: {name: speech}
---
apiVersion: batch/v1
kind: Job
metadata: {name: asr, namespace: speech}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations: {huddle.dev/required-level: rack}
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      restartPolicy: Never
      containers:
      - {name: main, image: "registry.k8s.io/pause:3.10", resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: v1
kind: Namespace
metadata: {name: vision}
---
apiVersion: batch/v1
kind: Job
metadata: {name: detect, namespace: vision}
spec:
  completionMode: Indexed
  completions: 1
  parallelism: 1
  template:
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      restartPolicy: Never
      containers:
      - {name: main, image: "registry.k8s.io/pause:3.10", resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: v1
kind: Namespace
metadata: {name: search, labels: {team: search}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: rank, namespace: search}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      restartPolicy: Never
      containers:
      - {name: main, image: "registry.k8s.io/pause:3.10", resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: v1
kind: Namespace
metadata: {name: ads}
---
apiVersion: batch/v1
kind: Job
metadata: {name: clicks, namespace: ads}
spec:
  completionMode: Indexed
  completions: 1
  parallelism: 1
  template:
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      restartPolicy: Never
      containers:
      - {name: main, image: "registry.k8s.io/pause:3.10", resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: v1
kind: Namespace
metadata: {name: robotics}
---
apiVersion: batch/v1
kind: Job
metadata: {name: grasp, namespace: robotics}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      restartPolicy: Never
      containers:
      - {name: main, image: "registry.k8s.io/pause:3.10", resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: v1
kind: Namespace
metadata: {name: interns}
---
apiVersion: batch/v1
kind: Job
metadata: {name: demo, namespace: interns}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      schedulingGates: [{name: huddle.dev/placement}]
      restartPolicy: Never
      containers:
      - {name: main, image: "registry.k8s.io/pause:3.10", resources: {limits: {nvidia.com/gpu: 8}}}
