"""Request bodies: framing, forms and checksums."""
