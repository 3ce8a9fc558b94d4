"""Finds the best placement of a gang, with its proof.

problem  the gang as counts of interchangeable pods, on the nodes each may use
uniform  an exact dynamic program for pods that are all alike
start    from it: a lower bound, and start solutions, for any gang
solve    stops if a start meets the bound, and otherwise asks CP-SAT for better

The CP-SAT model is `reduce`, `variables`, `constraints`, `objective`, `search` and `decode`.
"""
