"""The sources of a LatencyMap: reading them, measuring, and keeping the last good data."""
