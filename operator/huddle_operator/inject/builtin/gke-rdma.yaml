# Values: GoogleCloudPlatform/container-engine-accelerators at 992db812, gpudirect-rdma/ (plugin v1.1.1).
apiVersion: huddle.dev/v1alpha1
kind: NetworkProfile
metadata:
  name: gke-rdma
spec:
  description: GPUDirect RDMA on GKE A3 Ultra and A4
  gpusPerPod: 8
  parameters:
    defaultNetwork: default
    networks: rdma-0,rdma-1,rdma-2,rdma-3,rdma-4,rdma-5,rdma-6,rdma-7
    sharedMemory: 250Gi
  annotations:
    networking.gke.io/default-interface: eth0
    networking.gke.io/interfaces: |
      [
        {"interfaceName":"eth0","network":"{{defaultNetwork}}"},
        {"interfaceName":"eth2","network":"{{networks[0]}}"},
        {"interfaceName":"eth3","network":"{{networks[1]}}"},
        {"interfaceName":"eth4","network":"{{networks[2]}}"},
        {"interfaceName":"eth5","network":"{{networks[3]}}"},
        {"interfaceName":"eth6","network":"{{networks[4]}}"},
        {"interfaceName":"eth7","network":"{{networks[5]}}"},
        {"interfaceName":"eth8","network":"{{networks[6]}}"},
        {"interfaceName":"eth9","network":"{{networks[7]}}"}
      ]
  volumes:
    - {name: library-dir-host, hostPath: {path: /home/kubernetes/bin/nvidia}}
    - {name: gib, hostPath: {path: /home/kubernetes/bin/gib}}
    - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: "{{sharedMemory}}"}}
  gpuContainers:
    volumeMounts:
      - {name: library-dir-host, mountPath: /usr/local/nvidia}
      - {name: gib, mountPath: /usr/local/gib}
      - {name: shared-memory, mountPath: /dev/shm, onConflict: Keep}
    env:  # the rest is set by /usr/local/gib/scripts/set_nccl_env.sh, which the workload must source
      - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64, onConflict: Append}
