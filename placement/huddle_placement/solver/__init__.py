"""Finds the best placement of a gang, and proves it best where it can.

1. `problem` turns the gang into batches of interchangeable pods, with the nodes that each may use.
2. `uniform` is an exact dynamic program for pods that are all alike. It settles most gangs by itself.
3. `start` uses that program to get a lower bound and some first placements for any other gang.
4. `solve` stops if a first placement meets the bound, and otherwise asks CP-SAT for a better one.

CP-SAT's model is made by `reduce`, `variables`, `constraints` and `objective`. `search` runs it, and `decode`
reads its answer.

A problem carries its deadline. Slow steps call `Problem.check_time`, and the entry points catch the error
and return the best that they have, unproven. A gang of up to `FEW_SHAPES` shapes always gets one bound and
one try at a placement, and a gang of pipelines is tried both by rows and by columns.
"""
