"""Who is considered first, and what is remembered of each waiting gang between passes."""
