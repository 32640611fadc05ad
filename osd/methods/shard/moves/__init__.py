"""A shard's part in what spans shards: renames between them, and splits."""
