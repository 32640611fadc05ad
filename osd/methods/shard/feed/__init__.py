"""A shard's part of its bucket's feed: entries that are written in the commit of the change that they tell of."""
