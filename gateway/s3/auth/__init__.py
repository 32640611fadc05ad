"""Signatures, and their checks."""
