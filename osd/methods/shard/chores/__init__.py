"""A shard's background work. Each step is short, and checks for itself that it is still called for."""
