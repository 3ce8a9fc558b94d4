"""Keeps a Slurm reservation full, with the same policy that fills Huddle's own Reservations."""
