"""The methods and chores of block images. `crushstore.block.records` explains the words."""

from osd.methods.images import catalog, chores, stripe

__all__ = ["catalog", "chores", "stripe"]
