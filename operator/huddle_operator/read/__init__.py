"""Reads one part of a Kubernetes object at a time, from plain JSON into the nouns of placement. No I/O."""
