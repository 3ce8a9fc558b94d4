"""The arithmetic of teams: what each uses, what it borrows, and what it may take from another.

The teams themselves are in `model.teams`. A rule, two guards, the queue's order and the action `reclaim` all
ask this package, so they cannot disagree.
"""
