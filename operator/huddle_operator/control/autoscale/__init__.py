"""Works with Cluster Autoscaler and Karpenter.

`buyer` asks for nodes. It has `report.asking` decide what to ask for, `objects` write the request, and `progress`
judge what comes of it. `protection` keeps the autoscalers from removing idle nodes that Huddle has promised, by
means of the annotations in `marks`.
"""
