"""etcd, kube-apiserver, kube-scheduler and the controller manager: the real programs, on loopback."""

import json
import secrets
from collections.abc import Sequence
from pathlib import Path

from huddle_operator.sandbox import credentials
from huddle_operator.sandbox.processes import LOOPBACK, Process, ProcessGroup, free_port

_CLIENT_QPS = 5000  # the defaults, 50 and 20, would be all that a benchmark measured
_ETCD_QUOTA_BYTES = 8 * 2**30


class ControlPlane:
    def __init__(
        self,
        binaries: Path,
        group: ProcessGroup,
        api_server_flags: Sequence[str] = (),
        gates: Sequence[str] = (),
    ) -> None:
        self._gates = ["--feature-gates=" + ",".join(f"{gate}=true" for gate in gates)] if gates else []
        if "DRADeviceTaints" in gates:  # kube-scheduler waits for this API
            api_server_flags = (*api_server_flags, "--runtime-config=resource.k8s.io/v1alpha3=true")
        self.components: dict[str, Process] = {}  # by program name
        self.port = free_port()
        self.server = f"https://{LOOPBACK}:{self.port}"
        self.certificate = group.folder / "serving.crt"
        self.key = group.folder / "serving.key"
        self._binaries, self._group, self._api_server_flags = binaries, group, api_server_flags
        self.etcd = f"http://{LOOPBACK}:{free_port()}"
        self._signing_key = group.folder / "service-accounts.key"
        self._tokens = group.folder / "tokens.csv"

        token = secrets.token_hex(16)
        self._tokens.write_text(f"{token},admin,admin,system:masters\n")
        credentials.write_key(self._signing_key)
        credentials.write_certificate(self.certificate, credentials.write_key(self.key))
        self.kubeconfig = credentials.write_kubeconfig(
            group.folder / "kubeconfig", self.server, self.certificate, token
        )

    def start_etcd(self) -> Process:
        peer = f"http://{LOOPBACK}:{free_port()}"
        return self._start(
            "etcd",
            f"--data-dir={self._group.folder / 'etcd'}",
            f"--listen-client-urls={self.etcd}",
            f"--advertise-client-urls={self.etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            f"--quota-backend-bytes={_ETCD_QUOTA_BYTES}",
            "--unsafe-no-fsync",
            "--heartbeat-interval=20",  # a lone member still waits for its own election
            "--election-timeout=100",
        )

    def start_api_server(self) -> Process:
        return self._start(
            "kube-apiserver",
            f"--etcd-servers={self.etcd}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",  # the others refuse to advertise loopback
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            f"--token-auth-file={self._tokens}",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.server}",
            f"--service-account-key-file={self._signing_key}",
            f"--service-account-signing-key-file={self._signing_key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged",  # GPU recipes ask for it, and no container is ever run
            "--disable-admission-plugins=TaintNodesByCondition",  # nothing would lift the not-ready taint
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",  # as strict clusters do
            *self._api_server_flags,
        )

    def start_scheduler(self) -> Process:
        config = self._group.folder / "scheduler.json"
        client = {"kubeconfig": str(self.kubeconfig), "qps": _CLIENT_QPS, "burst": _CLIENT_QPS}
        settings = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": client,
            "leaderElection": {"leaderElect": False},
        }
        config.write_text(json.dumps(settings))
        return self._start("kube-scheduler", f"--config={config}", "--secure-port=0")

    def start_controller_manager(self) -> Process:
        return self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--kube-api-qps={_CLIENT_QPS}",
            f"--kube-api-burst={_CLIENT_QPS}",
            f"--root-ca-file={self.certificate}",
            f"--flex-volume-plugin-dir={self._group.folder / 'volume-plugins'}",  # it creates this folder
            "--controllers=*,-node-lifecycle-controller",  # simulated nodes send no heartbeats
            "--leader-elect=false",
            "--secure-port=0",
        )

    def _start(self, program: str, *flags: str) -> Process:
        flags += () if program == "etcd" else tuple(self._gates)
        # An empty environment: ETCD_* or KUBERNETES_* variables meant for another cluster must not apply.
        self.components[program] = Process(self._group, program, (self._binaries / program, *flags), env={})
        return self.components[program]
