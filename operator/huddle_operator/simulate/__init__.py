"""Replays jobs on a cluster through the real planner, on a simulated clock.

site    the nodes: from a table, from manifests, or generated
jobs    the work: from a trace, or generated
teams   who shares the nodes
faults  when nodes are out of service
replay  the event loop around `decide`
kueue   Kueue's rule, to stand in for `decide`
result  what happened, as figures; `report` and `plot` show it
edge    a replay of another kind: latency-bounded pods and their backup room
"""
