apiVersion: v2
name: huddle
description: A Kubernetes operator that places multi-node GPU jobs in the fewest network domains
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [gpu, scheduling, topology]
