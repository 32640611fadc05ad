"""This machine's side of a cluster: its folder, its config, its locks and its processes."""
