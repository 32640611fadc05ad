"""The consumers of buckets' feeds: their cursors, their runner, and notifications."""
