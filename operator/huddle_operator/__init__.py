"""Huddle on Kubernetes: the operator, the command line and everything that does I/O."""
