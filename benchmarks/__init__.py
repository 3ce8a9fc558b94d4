"""What `make bench` runs. Each section has `run(options) -> str`, which gives Markdown."""
