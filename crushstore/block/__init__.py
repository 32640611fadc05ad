"""Block images: thin, striped over the OSDs, with snapshots and clones."""

from crushstore.block.disk import Disk, TakenOverError
from crushstore.block.images import Images, Usage
from crushstore.block.records import Volume

__all__ = ["Disk", "Images", "TakenOverError", "Usage", "Volume"]
