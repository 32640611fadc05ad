"""crushstore beside its peers, on the same machine and the same work."""
