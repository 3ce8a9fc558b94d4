"""Turns decisions into sentences, and into the JSON that each command prints."""
