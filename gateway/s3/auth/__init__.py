"""Who sent a request: signatures and their checks."""
