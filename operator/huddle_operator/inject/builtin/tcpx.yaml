# Values: GoogleCloudPlatform/container-engine-accelerators at 992db812, gpudirect-tcpx/.
# The toleration and the socket's emptyDir: GoogleCloudPlatform/cluster-toolkit, enable-tcpx-in-workload.py.
apiVersion: huddle.dev/v1alpha1
kind: NetworkProfile
metadata:
  name: tcpx
spec:
  description: GPUDirect-TCPX on GKE A3 High (a3-highgpu-8g)
  gpusPerPod: 8
  parameters:
    defaultNetwork: default
    networks: vpc1,vpc2,vpc3,vpc4
    sidecarImage: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpx/tcpgpudmarxd-dev
    sidecarVersion: v2.0.12  # goes with the nodes' NCCL plugin v3.1.9
  annotations:
    devices.gke.io/container.tcpx-daemon: |
      - path: /dev/nvidia0
      - path: /dev/nvidia1
      - path: /dev/nvidia2
      - path: /dev/nvidia3
      - path: /dev/nvidia4
      - path: /dev/nvidia5
      - path: /dev/nvidia6
      - path: /dev/nvidia7
      - path: /dev/nvidiactl
      - path: /dev/nvidia-uvm
    networking.gke.io/default-interface: eth0
    networking.gke.io/interfaces: |
      [
        {"interfaceName":"eth0","network":"{{defaultNetwork}}"},
        {"interfaceName":"eth1","network":"{{networks[0]}}"},
        {"interfaceName":"eth2","network":"{{networks[1]}}"},
        {"interfaceName":"eth3","network":"{{networks[2]}}"},
        {"interfaceName":"eth4","network":"{{networks[3]}}"}
      ]
  tolerations:
    - {key: user-workload, operator: Equal, value: "true", effect: NoSchedule}
  volumes:
    - {name: nvidia-libraries, hostPath: {path: /home/kubernetes/bin/nvidia/lib64}}
    - {name: sys, hostPath: {path: /sys}}
    - {name: proc-sys, hostPath: {path: /proc/sys}}
    - {name: tcpx-socket, emptyDir: {}}
  sidecar:
    name: tcpx-daemon
    image: "{{sidecarImage}}:{{sidecarVersion}}"
    imagePullPolicy: Always
    command:
      - /tcpgpudmarxd/build/app/tcpgpudmarxd
      - --gpu_nic_preset
      - a3vm
      - --gpu_shmem_type
      - fd
      - --uds_path
      - /run/tcpx
      - --setup_param
      - '\"--verbose 128 2 0 \"'  # the backslashes are part of the argument
    securityContext:
      capabilities:
        add: [NET_ADMIN]
    env:
      - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
    volumeMounts:
      - {name: nvidia-libraries, mountPath: /usr/local/nvidia/lib64}
      - {name: sys, mountPath: /hostsysfs}
      - {name: proc-sys, mountPath: /hostprocsysfs}
      - {name: tcpx-socket, mountPath: /run/tcpx}
  gpuContainers:
    capabilities: [IPC_LOCK]
    volumeMounts:
      - {name: nvidia-libraries, mountPath: /usr/local/nvidia/lib64}
      - {name: tcpx-socket, mountPath: /tmp}  # where the NCCL plugin looks for the sidecar's socket
    env:
      - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64, onConflict: Append}
      - {name: NCCL_SOCKET_IFNAME, value: "eth0"}
      - {name: NCCL_ALGO, value: "Ring,Tree"}
      - {name: NCCL_PROTO, value: "Simple"}
      - {name: NCCL_CROSS_NIC, value: "0"}
      - {name: NCCL_NET_GDR_LEVEL, value: "PIX"}
      - {name: NCCL_P2P_PXN_LEVEL, value: "0"}
      - {name: NCCL_GPUDIRECTTCPX_SOCKET_IFNAME, value: "eth1,eth2,eth3,eth4"}
      - {name: NCCL_GPUDIRECTTCPX_CTRL_DEV, value: "eth0"}
      - {name: NCCL_DYNAMIC_CHUNK_SIZE, value: "524288"}
      - {name: NCCL_P2P_NET_CHUNKSIZE, value: "524288"}
      - {name: NCCL_P2P_PCI_CHUNKSIZE, value: "524288"}
      - {name: NCCL_P2P_NVL_CHUNKSIZE, value: "1048576"}
      - {name: NCCL_BUFFSIZE, value: "4194304"}
      - {name: NCCL_NSOCKS_PERTHREAD, value: "4"}
      - {name: NCCL_SOCKET_NTHREADS, value: "1"}
      - {name: NCCL_GPUDIRECTTCPX_PROGRAM_FLOW_STEERING_WAIT_MICROS, value: "500000"}
      - {name: NCCL_GPUDIRECTTCPX_TX_BINDINGS, value: "eth1:8-21,112-125;eth2:8-21,112-125;eth3:60-73,164-177;eth4:60-73,164-177"}
      - {name: NCCL_GPUDIRECTTCPX_RX_BINDINGS, value: "eth1:22-35,126-139;eth2:22-35,126-139;eth3:74-87,178-191;eth4:74-87,178-191"}
