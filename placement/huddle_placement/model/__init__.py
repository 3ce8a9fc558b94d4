"""The nouns of placement: nodes, gangs, claims and decisions."""
