"""Where in a bucket a key lies. A place is 32 bits, and each shard has one range of places.

The upper half is the hash of the key's folder, and the lower half that of the key. So an ordinary folder lies in one
shard, and a range can still end inside a huge one.
"""

from msgspec.structs import replace
from xxhash import xxh32_intdigest

from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.names import key_hash
from crushstore.namespace.model.objects import FOLDER_PLACES, shard_end
from crushstore.namespace.model.paths import paths_of

_NAME_BITS = FOLDER_PLACES - 1
_FOLDER_BITS = ~_NAME_BITS


def place_by_folder(key: bytes) -> int:
    return xxh32_intdigest(key[: key.rfind(b"/", 0, -1) + 1]) & _FOLDER_BITS | key_hash(key) & _NAME_BITS


class Places:
    __slots__ = ("_hashed_from", "_is_simple", "paths", "renamed")

    def __init__(self, info: BucketInfo) -> None:
        self._hashed_from = info.hashed_from
        self.paths = paths_of(info.prefixes)
        self.renamed = bool(info.prefixes)
        self._is_simple = info.hashed_from is None and not self.renamed

    def is_by_folder(self, key: bytes) -> bool:
        """A shared head, whose key begins with a NUL, is in no folder."""
        return key[0] != 0 and (self._hashed_from is None or key < self._hashed_from)

    def of_key(self, key: bytes) -> int:
        """The place of a stored key."""
        return place_by_folder(key) if self.is_by_folder(key) else key_hash(key)

    def of_path(self, path: bytes) -> int:
        if self._is_simple and path[0]:
            return place_by_folder(path)
        return self.of_key(self.paths.stored(path) if self.renamed else path)

    def of_folder(self, folder: bytes) -> int:
        """The first of the `FOLDER_PLACES` places that the names in a folder have."""
        return xxh32_intdigest(self.paths.stored_folder(folder) if self.renamed else folder) & _FOLDER_BITS


def stamp_of(info: BucketInfo, low: int) -> int:
    """What a caller must know of a shard: the bucket's generation, and where the shard ends.

    So a split, which raises no generation, is noticed by those who call that shard and by nobody else.
    """
    return info.generation << 33 | shard_end(info, low) if info.by_folder else info.generation


def merged(one: BucketInfo, other: BucketInfo) -> BucketInfo:
    """All that two accounts of one bucket know. Shards never go, and each account may know of other splits."""
    newer = other if other.generation > one.generation else one
    if one.shards == other.shards or len(shards := {*one.shards, *other.shards}) == len(newer.shards):
        return newer
    return replace(newer, shards=tuple(sorted(shards)))


def roundest_cut(samples: list[int]) -> int | None:
    """The place with the most trailing zeros that parts the samples about evenly. None if one place has most.

    A round place falls between two folders if it can. Inside one, it halves the range, which spaces shards evenly.
    """
    samples = sorted(samples)
    for margin in (len(samples) * 3 // 8, len(samples) // 12) if samples else ():
        low, high = samples[margin], samples[-1 - margin]
        if low < high:
            zeros = (low ^ high).bit_length() - 1
            return high >> zeros << zeros
    return None
