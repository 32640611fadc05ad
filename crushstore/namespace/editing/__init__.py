"""Files that are open to be changed in place."""
