"""Commands on buckets, folders and files."""
