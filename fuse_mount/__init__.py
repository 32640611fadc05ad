"""A bucket as a POSIX folder: FUSE requests in, library calls out."""
