"""Changes to several shards that happen whole or not at all."""
