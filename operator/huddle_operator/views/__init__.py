"""The cluster and its gangs as people read them: tables for a terminal, and a page for a browser."""
