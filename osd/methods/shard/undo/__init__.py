"""What a shard keeps of the heads that have gone: the trash, and what snapshots see."""
