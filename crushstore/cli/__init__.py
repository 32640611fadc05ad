"""The `crushstore` command: one module for each family of commands."""
