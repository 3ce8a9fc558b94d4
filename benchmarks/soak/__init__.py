"""The soak: a stream of workloads on the real control plane, under random faults.

To add to it, write one decorated function in `workloads`, `life_cycles`, `faults` or `invariants`. Each is
given the `Stage`, which holds the cluster and what is known of it. All of them share one event loop.
"""
