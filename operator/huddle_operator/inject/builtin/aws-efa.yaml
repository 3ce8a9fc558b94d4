# Values: aws-samples/awsome-distributed-training at 7217859, micro-benchmarks/nccl-tests/kubernetes/.
apiVersion: huddle.dev/v1alpha1
kind: NetworkProfile
metadata:
  name: aws-efa
spec:
  description: Elastic Fabric Adapter on EKS; the defaults suit p5.48xlarge
  gpusPerPod: 8
  parameters:
    efaDevices: 32
    hugePages: 5120Mi
    memory: 32000Mi
  volumes:
    - {name: shmem, hostPath: {path: /dev/shm}}
  gpuContainers:
    volumeMounts:
      - {name: shmem, mountPath: /dev/shm, onConflict: Keep}
    env:
      - {name: FI_PROVIDER, value: efa, onConflict: Fail}
      - {name: FI_EFA_FORK_SAFE, value: "1"}
      - {name: NCCL_BUFFSIZE, value: "8388608"}
      - {name: NCCL_P2P_NET_CHUNKSIZE, value: "524288"}
    resources:
      requests:
        vpc.amazonaws.com/efa: "{{efaDevices}}"
        hugepages-2Mi: "{{hugePages}}"
        memory: "{{memory}}"  # huge pages are refused without memory or CPU; a limit could kill the job
      limits:
        vpc.amazonaws.com/efa: "{{efaDevices}}"
        hugepages-2Mi: "{{hugePages}}"
