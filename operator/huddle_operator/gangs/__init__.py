"""Works out who is in a gang, what it already holds and what is left to place. No I/O."""
