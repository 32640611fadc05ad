"""Serves one image over the Network Block Device protocol."""
