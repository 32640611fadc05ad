"""Records on one OSD's disk."""
