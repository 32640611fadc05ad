"""Mirrors: a bucket, copied continuously to another S3 store, and brought back from there."""
