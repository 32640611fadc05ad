"""What describes an image, and where its bytes lie.

An image, its snapshots and their clones are one **family**, and share `STRIPES` objects. The image's bytes are cut
into **segments**, dealt round those stripes. Every write belongs to a **layer**: one generation of one branch. A
snapshot ends a generation, and a clone or a rollback starts a branch.
"""

import re
from collections.abc import Sequence
from random import Random

import msgspec

from crushstore.errors import MethodError
from crushstore.placement.hashing import HASH_BITS, name_at, object_hash

IMAGE_FORMAT = 1
CATALOG = "images"
CATALOG_BACKUPS = [
    name_at((object_hash(CATALOG) + (quarter << HASH_BITS - 2)) % (1 << HASH_BITS), "images") for quarter in (1, 2, 3)
]

SECTOR_BYTES = 512
SEGMENT_BYTES = 1 << 20
_STRIPE_BITS = 8
STRIPES = 1 << _STRIPE_BITS

MAX_IMAGE_BYTES = 1 << 50
MAX_NAME_BYTES = 120
MAX_FAMILY_VOLUMES = 4096
MAX_VIEW_BRANCHES = 1000
MAX_HOLDERS = 256

NO_SUCH_IMAGE = "NoSuchImage"
IMAGE_EXISTS = "ImageExists"
IMAGE_REFUSED = "ImageRefused"
HELD = "ImageHeld"  # The detail is the volume, and a `Sighting` of each holder.
NOT_HOLDER = "NotImageHolder"
CATALOG_LOST = "ImageCatalogLost"  # It must be rebuilt first. The detail is the epoch of the loss.

GENERATION_BITS = 32
LOST_LAYER = 0  # Beneath every view. It stands for what went with a PG.
_DATED = 1 << 63
_RANDOM_BITS = 32

# The newest layer that is seen on each branch, oldest branch first. Layers grow along it, so the higher one wins.
View = tuple[int, ...]
# The start and the end of some bytes of an image.
Extent = tuple[int, int]
# Orders the catalog's backups: the epoch of its last loss, and a count since.
Stamp = tuple[int, int]


def first_layer(branch: int) -> int:
    return branch << GENERATION_BITS | 1


def branch_of(layer: int) -> int:
    return layer >> GENERATION_BITS


def sees(view: View, layer: int) -> bool:
    return any(branch_of(tip) == branch_of(layer) and layer <= tip for tip in view)


class Holder(msgspec.Struct, frozen=True):
    """Who has an image or a snapshot open."""

    token: int
    client: int
    host: str
    pid: int
    purpose: str

    def __str__(self) -> str:
        return f"{self.purpose} (pid {self.pid} on {self.host})"


class Sighting(msgspec.Struct, frozen=True):
    holder: Holder
    silent_seconds: float


class Volume(msgspec.Struct, frozen=True):
    """An image or a snapshot."""

    name: str  # `IMAGE` or `IMAGE@SNAPSHOT`.
    family: int
    size: int
    view: View
    shared: int  # The newest layer of the view that another volume sees. The image may reuse what lies above it.
    created_ns: int
    parent: str = ""  # What the snapshot that it was cloned from was called then.
    inherited: int = 0  # The newest layer of that snapshot.
    holders: tuple[Holder, ...] = ()
    token: int = 0  # Of the request that made the snapshot.
    complete: bool = True  # False until an import has ended.
    digest: bytes = b""  # Of a snapshot's bytes, once something has had to read them. See `digests`.
    format: int = IMAGE_FORMAT

    @property
    def image(self) -> str:
        return self.name.partition("@")[0]

    @property
    def is_snapshot(self) -> bool:
        return "@" in self.name


class SweepPlan(msgspec.Struct, frozen=True):
    """Who sees what in a family. Whatever is made later starts from one of these views, so an old plan is safe."""

    family: int
    version: int
    views: Sequence[View]
    heads: Sequence[int]  # The layers being written. The plan knows nothing of later ones on their branches.
    next_branch: int


class FamilyBackup(msgspec.Struct, frozen=True):
    family: int
    stamp: Stamp
    records: bytes  # The catalog's, compressed. Empty if the family is gone.
    format: int = IMAGE_FORMAT


def new_family(epoch: int, random: Random) -> int:
    """Its id has the map's epoch in it, so that a stripe can tell whether a loss came before the family or after."""
    return _DATED | epoch << _RANDOM_BITS | random.getrandbits(_RANDOM_BITS)


def birth_epoch(family: int) -> int:
    """The first release's ids are all random, and older than any loss that images take notice of."""
    return (family ^ _DATED) >> _RANDOM_BITS if family & _DATED else 0


def _reversed_bits(stripe: int) -> int:
    return int(f"{stripe:0{_STRIPE_BITS}b}"[::-1], 2)


def place_of_stripe(name: str) -> tuple[int, int]:
    """Return its family, and its first segment."""
    family = int(name.rpartition("/")[2], 16)
    return family, _reversed_bits((object_hash(name) - family) % (1 << HASH_BITS) >> HASH_BITS - _STRIPE_BITS)


def is_stripe(name: str) -> bool:
    return re.fullmatch("@[0-9a-f]{8}/image/[0-9a-f]+", name) is not None


def stripe_names(family: int) -> list[str]:
    """Evenly spaced hashes, in an order that puts neighbouring segments far apart."""
    places = (_reversed_bits(stripe) << (HASH_BITS - _STRIPE_BITS) for stripe in range(STRIPES))
    return [name_at((family + place) % (1 << HASH_BITS), f"image/{family:x}") for place in places]


def refused(message: str) -> MethodError:
    return MethodError(IMAGE_REFUSED, message)


def check_name(name: str, *, snapshot: bool | None = None) -> None:
    """`snapshot` says which kind of name is wanted, if only one is."""
    parts = name.split("@", 1)
    for part in parts:
        if not part.isprintable() or not re.fullmatch(r"[^@/\s-]([^@/]*[^@/\s])?", part):
            raise refused(
                f"{name!r} is not a valid name. An image's or a snapshot's name is printable, has no @ or /, "
                "and does not start with - or have a space at either end."
            )
        if len(part.encode()) > MAX_NAME_BYTES:
            raise refused(f"a name may have {MAX_NAME_BYTES} bytes, and this has {len(part.encode())}")
    if snapshot and len(parts) == 1:
        raise refused(f"{name} names an image. Name a snapshot, as {name}@SNAPSHOT")
    if snapshot is False and len(parts) == 2:
        raise refused(f"{name} names a snapshot, and this needs an image's name")


def check_size(size: int) -> None:
    if not 0 <= size <= MAX_IMAGE_BYTES:
        raise refused(f"an image may have up to 1 PiB, and not {size:,} bytes")
