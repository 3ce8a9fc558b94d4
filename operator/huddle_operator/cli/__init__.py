"""The `huddle` command: one module per subcommand."""
