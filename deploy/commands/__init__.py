"""The commands that create, start, stop, join and recover a host."""
