"""The methods that run on objects. Importing this package registers them all."""

from osd.methods import (
    chunks,
    fences,
    files,
    images,
    listing,
    move_records,
    open_files,
    quota,
    registries,
    shard_chore,
    splits,
    uploads,
    worker_hosts,
)

__all__ = [
    "chunks",
    "fences",
    "files",
    "images",
    "listing",
    "move_records",
    "open_files",
    "quota",
    "registries",
    "shard_chore",
    "splits",
    "uploads",
    "worker_hosts",
]
