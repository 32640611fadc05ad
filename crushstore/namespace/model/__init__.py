"""What the namespace stores, and the arithmetic on it. Pure, and shared with the OSD."""
