"""The mutating admission webhook: network profiles and the gate, added as pods are created."""
