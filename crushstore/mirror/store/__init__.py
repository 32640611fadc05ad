"""The other end of a mirror: a bucket of any S3 store."""
