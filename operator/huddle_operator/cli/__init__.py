"""The `huddle` command. Each subcommand has a module of its name, and `main` lists them.

options            flags that several commands share
inputs             fills the cache that `plan`, `explain`, `top`, `teams`, `defrag` and `move` work on
replay, no_effect  the body of `simulate`
profiles           finds the network profiles for `inject`
"""
