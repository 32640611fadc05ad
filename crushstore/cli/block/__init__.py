"""Commands on block images."""
