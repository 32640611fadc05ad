"""Framing, message types and connections."""
