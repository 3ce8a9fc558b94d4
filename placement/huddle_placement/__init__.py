"""Placement as pure functions: no Kubernetes, asyncio, clock or I/O. Start reading at `cycle`."""
