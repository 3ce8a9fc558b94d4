"""The writes that an administrator asks for with a command."""
