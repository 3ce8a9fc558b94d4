"""Each module publishes one kind of object after a planning pass."""
