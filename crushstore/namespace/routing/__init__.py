"""Takes calls to the right shards, past fences, old settings and quota counts."""
