"""What a client may ask a shard, a chunk, a move's record or a catalog."""
