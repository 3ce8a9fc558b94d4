"""Talking to the API server, in plain JSON."""
