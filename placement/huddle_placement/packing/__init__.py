"""Fits pods onto the particular cards and DRA devices of a node, where their requests are not a sum.

The rules in `rules.cards` and `rules.devices` ask this package, and so does the score for shared cards.
"""
