"""Buckets, heads, chunks, uploads, moves and garbage: the one meaning of "a file"."""
