"""The `xnnc` command: a module for each subcommand, with `add_arguments` and `run`."""
