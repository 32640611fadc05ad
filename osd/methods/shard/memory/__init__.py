"""What a shard's primary keeps in memory alone. To forget it is always safe."""
