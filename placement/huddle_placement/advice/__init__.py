"""What a waiting gang waits for, when it may start, and what would let it start sooner.

Each answer comes from planning passes over a changed snapshot, so it honours all that a real pass does.
None of this runs within a real pass.
"""
