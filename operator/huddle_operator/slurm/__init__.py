"""Keeps a Slurm reservation full, by the policy that fills a Reservation."""
