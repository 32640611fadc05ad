"""The protocol core. It does no I/O of its own: events come in, and messages and store changes go out."""
