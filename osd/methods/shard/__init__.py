"""The methods of a bucket's shard. `kinds` lists its records."""
