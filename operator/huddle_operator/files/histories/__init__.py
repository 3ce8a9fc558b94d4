"""Reads what other schedulers and public traces recorded of their jobs."""
