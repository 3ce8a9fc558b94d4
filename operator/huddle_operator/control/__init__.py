"""The operator. To follow a pod from event to binding, read in this order:

mirror   watches record each event in the ClusterCache, and wake the planner
planner  the one loop: snapshot, `decide` off the event loop, verify against the live ledger, hold
commit   writes the Gang record, evicts victims, then pins and ungates; kube-scheduler binds
status   what the watch then confirms becomes the Gang's phase, which `publisher` has stored

All of it runs on one event loop, which owns the ClusterCache. `process` starts and stops the parts.
"""
