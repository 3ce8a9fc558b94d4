"""Manifest to manifest, with no cluster, clock or user file. Serves `huddle inject` and the webhook."""
