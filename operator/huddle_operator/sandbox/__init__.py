"""A real Kubernetes control plane on loopback, with simulated GPU nodes and a simulated kubelet."""

from huddle_operator.sandbox.start import Sandbox, open_sandbox

__all__ = ["Sandbox", "open_sandbox"]
