"""A file's bytes on their way in and out: blobs, readers, writers and multipart uploads."""
