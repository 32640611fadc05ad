"""What has happened to a bucket: its feed of changes, and the log that people read from it."""
