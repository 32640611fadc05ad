"""The feed of a bucket's changes, and what reads it: the log, and consumers such as notifications."""
