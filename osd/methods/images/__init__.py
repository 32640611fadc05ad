"""The methods and chores of block images. `crushstore.block.records` explains the words."""

from osd.methods.images import backups, catalog, chores, stripe, surveys

__all__ = ["backups", "catalog", "chores", "stripe", "surveys"]
