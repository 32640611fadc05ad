"""The commands that read buckets' changes: the log, notifications and mirrors."""
