"""The commands that get back what was deleted or changed."""
