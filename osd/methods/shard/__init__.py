"""The methods of a bucket's shard. `state` lists its records."""
