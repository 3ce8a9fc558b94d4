# Values: GoogleCloudPlatform/container-engine-accelerators at 992db812, gpudirect-tcpxo/ (release of 2026-01-09).
# The toleration: GoogleCloudPlatform/cluster-toolkit, enable-tcpxo-in-workload.py.
apiVersion: huddle.dev/v1alpha1
kind: NetworkProfile
metadata:
  name: tcpxo
spec:
  description: GPUDirect-TCPXO on GKE A3 Mega (a3-megagpu-8g)
  gpusPerPod: 8
  parameters:
    defaultNetwork: default
    networks: vpc1,vpc2,vpc3,vpc4,vpc5,vpc6,vpc7,vpc8
    sidecarImage: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev
    sidecarVersion: v1.0.21  # goes with the nodes' NCCL plugin v1.0.15
    sidecarFlags: --num_hops=2
    sharedMemory: 1Gi
  annotations:
    devices.gke.io/container.tcpxo-daemon: |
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
      - path: /dev/dmabuf_import_helper
    networking.gke.io/default-interface: eth0
    networking.gke.io/interfaces: |
      [
        {"interfaceName":"eth0","network":"{{defaultNetwork}}"},
        {"interfaceName":"eth1","network":"{{networks[0]}}"},
        {"interfaceName":"eth2","network":"{{networks[1]}}"},
        {"interfaceName":"eth3","network":"{{networks[2]}}"},
        {"interfaceName":"eth4","network":"{{networks[3]}}"},
        {"interfaceName":"eth5","network":"{{networks[4]}}"},
        {"interfaceName":"eth6","network":"{{networks[5]}}"},
        {"interfaceName":"eth7","network":"{{networks[6]}}"},
        {"interfaceName":"eth8","network":"{{networks[7]}}"}
      ]
  tolerations:
    - {key: user-workload, operator: Equal, value: "true", effect: NoSchedule}
  volumes:
    - {name: nvidia-libraries, hostPath: {path: /home/kubernetes/bin/nvidia/lib64}}
    - {name: sys, hostPath: {path: /sys}}
    - {name: proc-sys, hostPath: {path: /proc/sys}}
    - {name: aperture-devices, hostPath: {path: /dev/aperture_devices}}
    - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: "{{sharedMemory}}"}}
  sidecar:
    name: tcpxo-daemon
    image: "{{sidecarImage}}:{{sidecarVersion}}"
    imagePullPolicy: Always
    command: [/bin/sh, -c]
    args:
      - |
        set -ex
        chmod 755 /fts/entrypoint_rxdm_container.sh
        /fts/entrypoint_rxdm_container.sh {{sidecarFlags}}
    securityContext:
      capabilities:
        add: [NET_ADMIN, NET_BIND_SERVICE]
    startupProbe:  # the daemon takes about 30 s to start; this allows it two minutes
      exec:
        command: [cat, /run/health-check]
      initialDelaySeconds: 1
      periodSeconds: 5
      timeoutSeconds: 1
      failureThreshold: 24
    env:
      - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
      - {name: HEALTH_CHECK_LOG_FILE, value: /run/health-check}
    volumeMounts:
      - {name: nvidia-libraries, mountPath: /usr/local/nvidia/lib64}
      - {name: sys, mountPath: /hostsysfs}
      - {name: proc-sys, mountPath: /hostprocsysfs}
  gpuContainers:
    volumeMounts:
      - {name: nvidia-libraries, mountPath: /usr/local/nvidia/lib64}
      - {name: aperture-devices, mountPath: /dev/aperture_devices}
      - {name: shared-memory, mountPath: /dev/shm, onConflict: Keep}
    env:
      - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64, onConflict: Append}
      - {name: NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY, value: /dev/aperture_devices, onConflict: Fail}
      - {name: CUDA_VISIBLE_DEVICES, value: "0,1,2,3,4,5,6,7"}
      - {name: NCCL_LIB_DIR, value: "/usr/local/nvidia/lib64"}
      - {name: NCCL_FASTRAK_CTRL_DEV, value: "eth0"}
      - {name: NCCL_FASTRAK_IFNAME, value: "eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8"}
      - {name: NCCL_SOCKET_IFNAME, value: "eth0"}
      - {name: NCCL_CROSS_NIC, value: "0"}
      - {name: NCCL_PROTO, value: "Simple,LL128"}
      - {name: NCCL_MIN_NCHANNELS, value: "4"}
      - {name: NCCL_TUNER_PLUGIN, value: "libnccl-tuner.so"}
      - {name: NCCL_TUNER_CONFIG_PATH, value: "/usr/local/nvidia/lib64/a3plus_tuner_config.textproto"}
      - {name: NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE, value: "/usr/local/nvidia/lib64/a3plus_guest_config.textproto"}
      - {name: NCCL_NVLSTREE_MAX_CHUNKSIZE, value: "131072"}
      - {name: NCCL_P2P_NET_CHUNKSIZE, value: "524288"}
      - {name: NCCL_P2P_PCI_CHUNKSIZE, value: "524288"}
      - {name: NCCL_P2P_NVL_CHUNKSIZE, value: "1048576"}
      - {name: NCCL_FASTRAK_NUM_FLOWS, value: "2"}
      - {name: NCCL_FASTRAK_USE_SNAP, value: "1"}
      - {name: NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS, value: "600000"}
      - {name: NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL, value: "0"}
      - {name: NCCL_BUFFSIZE, value: "8388608"}
      - {name: NCCL_NET_GDR_LEVEL, value: "PIX"}
      - {name: NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING, value: "0"}
      - {name: NCCL_FASTRAK_USE_LLCM, value: "1"}
      - {name: NCCL_NVLS_ENABLE, value: "1"}
