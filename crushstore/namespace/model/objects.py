"""The names of the objects that hold buckets, chunks and holds."""

from bisect import bisect_right

from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.placement.hashing import name_at

HASHES = 1 << 32
FOLDER_PLACES = 1 << 16  # The names in one folder lie within this many of those.
# Far apart, so that one lost PG takes at most one of them.
REGISTRY = name_at(0x1000_0000, "buckets")
BUCKET_IDS = name_at(0x9000_0000, "bucket-ids")
USERS = name_at(0x5000_0000, "users")


def shard_name(bucket_id: int, low: int, by_folder: bool = False) -> str:
    """A shard sits as far from its bucket's offset as its first place is from zero, so shards spread evenly.

    One that starts inside a folder moves on by as much of all PGs as comes before it of that folder.
    """
    within = low % FOLDER_PLACES * (HASHES // FOLDER_PLACES) if by_folder else 0
    return name_at((bucket_id + low + within) % HASHES, f"shard/{bucket_id:016x}/{low:08x}")


def first_shards(count: int) -> tuple[int, ...]:
    return tuple(index * (HASHES // FOLDER_PLACES) // count * FOLDER_PLACES for index in range(count))


def shard_names(info: BucketInfo) -> list[str]:
    return [shard_name(info.id, low, info.by_folder) for low in info.shards]


def shard_end(info: BucketInfo, low: int) -> int:
    """The first place past the shard that starts at `low`."""
    index = bisect_right(info.shards, low)
    return info.shards[index] if index < len(info.shards) else HASHES


def chunk_name(blob: bytes, index: int) -> str:
    return f"chunk/{blob.hex()}/{index}"


def holds_name(held: int) -> str:
    return f"holds/{held % 16}"
