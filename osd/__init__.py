"""The object storage daemon: store, replication, recovery, scrub, and the methods that run on objects."""
