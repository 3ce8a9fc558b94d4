"""Hands pods that share cards to their nodes' device plugins."""
