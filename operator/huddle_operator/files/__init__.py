"""Readers for files as people save them. Each raises InputError with the file, the line and the cause."""
