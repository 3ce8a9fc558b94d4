"""Reads or measures the round-trip times of each LatencyMap, and keeps the last good data."""
