"""Fills the cache from files, doing what the API server and the controllers would have done."""
