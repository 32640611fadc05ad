"""The records of the catalog, and the gate that a lost one stays behind until it is rebuilt."""

from collections.abc import Callable, Iterator
from functools import wraps

import msgspec
from msgspec.structs import replace

from crushstore.block.records import (
    CATALOG_LOST,
    IMAGE_EXISTS,
    IMAGE_FORMAT,
    MAX_FAMILY_VOLUMES,
    MAX_VIEW_BRANCHES,
    View,
    Volume,
    branch_of,
    first_layer,
    refused,
)
from crushstore.errors import MethodError
from osd.methods.dispatch import CHORE_KEY, StoredObject, method

SWEEP_CHORE = b"sweep images"

NAME = b"n"  # An image's name, to its family's id.
FAMILY = b"f"
VOLUME = b"v"  # The family's id, then the volume's name.
SWEEP = b"s"  # The id of a family that has records to free.
REBUILT = b"r"  # The epoch of the last loss of its PG that it has been rebuilt after.
PAST = b"\xff" * 9
PAGE = 500
_SKIPPED_BRANCHES = 1 << 20


class Family(msgspec.Struct):
    volumes: int = 0
    next_branch: int = 1
    version: int = 0  # Counts the changes that left something to free.


encode = msgspec.msgpack.Encoder().encode
_decode_family = msgspec.msgpack.Decoder(Family).decode
_volume_decoder = msgspec.msgpack.Decoder(Volume)


def key_of(kind: bytes, family: int, name: str = "") -> bytes:
    return kind + family.to_bytes(8) + name.encode()


def decode_volume(stored: bytes) -> Volume:
    volume = _volume_decoder.decode(stored)
    if volume.format != IMAGE_FORMAT:
        raise refused(f"{volume.name} has format {volume.format}, and this release reads {IMAGE_FORMAT}")
    return volume


def find(catalog: StoredObject, name: str) -> Volume | None:
    family = catalog.get(NAME + name.partition("@")[0].encode())
    stored = family and catalog.get(VOLUME + family + name.encode())
    return decode_volume(stored) if stored else None


def put(catalog: StoredObject, volume: Volume) -> Volume:
    catalog.put(key_of(VOLUME, volume.family, volume.name), encode(volume))
    return volume


def volumes_of(catalog: StoredObject, family: int, prefix: str = "") -> list[Volume]:
    start = key_of(VOLUME, family, prefix)
    return [decode_volume(stored) for _, stored in catalog.scan(start, start + PAST, MAX_FAMILY_VOLUMES)]


def counts_of(catalog: StoredObject, family: int) -> Family:
    if stored := catalog.get(key_of(FAMILY, family)):
        return _decode_family(stored)
    if not (volumes := volumes_of(catalog, family)):
        return Family()
    # A scrub discarded the record. Branches past those in use may still have patches, and must not be used again.
    return Family(len(volumes), max(branch_of(volume.view[-1]) for volume in volumes) + _SKIPPED_BRANCHES)


def count(catalog: StoredObject, family: int, added: int) -> None:
    counts = counts_of(catalog, family)
    counts.volumes += added
    if counts.volumes > MAX_FAMILY_VOLUMES:
        raise refused(f"an image, its clones and all their snapshots may number {MAX_FAMILY_VOLUMES}. Remove some.")
    catalog.put(key_of(FAMILY, family), encode(counts))


def new_branch(catalog: StoredObject, family: int, base: View) -> View:
    if len(base) >= MAX_VIEW_BRANCHES:
        raise refused(
            f"this snapshot descends from {MAX_VIEW_BRANCHES} clones and rollbacks, which is the limit. "
            "Export it and import it as a new image."
        )
    counts = counts_of(catalog, family)
    catalog.put(key_of(FAMILY, family), encode(replace(counts, next_branch=counts.next_branch + 1)))
    return (*base, first_layer(counts.next_branch))


def claim_name(catalog: StoredObject, name: str, family: int) -> None:
    if catalog.size(NAME + name.encode()) is not None:
        raise MethodError(IMAGE_EXISTS, f"the image {name} already exists")
    catalog.put(NAME + name.encode(), family.to_bytes(8))


def queue_sweep(catalog: StoredObject, family: int) -> None:
    counts = counts_of(catalog, family)
    catalog.put(key_of(FAMILY, family), encode(replace(counts, version=counts.version + 1)))
    catalog.put(key_of(SWEEP, family), b"")
    catalog.put(CHORE_KEY, SWEEP_CHORE)


def families(catalog: StoredObject) -> Iterator[int]:
    start = FAMILY
    while page := catalog.sizes(start, FAMILY + PAST, PAGE):
        yield from (int.from_bytes(key[len(FAMILY) :]) for key, _ in page)
        start = page[-1][0] + b"\0"


def family_records(catalog: StoredObject, family: int) -> list[tuple[bytes, bytes]]:
    """Its counts, and then its volumes. Nothing if it is gone."""
    counts, start = counts_of(catalog, family), key_of(VOLUME, family)
    if counts == Family():
        return []
    return [(key_of(FAMILY, family), encode(counts)), *catalog.scan(start, start + PAST, MAX_FAMILY_VOLUMES)]


def restore(catalog: StoredObject, family: int, records: list[tuple[bytes, bytes]]) -> None:
    """A family's backup may have a name that it gave up just before the loss, and that another has taken."""
    if catalog.size(key_of(FAMILY, family)) is not None:
        return
    catalog.put(*records[0])
    names: dict[str, str] = {}
    for volume in [decode_volume(stored) for _, stored in records[1:]]:
        if volume.image not in names:
            taken = catalog.size(NAME + volume.image.encode()) is not None
            names[volume.image] = f"{volume.image[:25]}-{family:x}" if taken else volume.image
            claim_name(catalog, names[volume.image], family)
        put(catalog, replace(volume, name=names[volume.image] + volume.name.removeprefix(volume.image)))
    queue_sweep(catalog, family)


def is_whole(catalog: StoredObject) -> bool:
    return not catalog.loss_epoch or catalog.get(REBUILT) == catalog.loss_epoch.to_bytes(8)


def catalog_method[Asked, Result](
    handler: Callable[[StoredObject, Asked], Result],
) -> Callable[[StoredObject, Asked], Result]:
    """A method that a lost catalog refuses until it is rebuilt."""

    @wraps(handler)
    def checked(catalog: StoredObject, call: Asked) -> Result:
        if not is_whole(catalog):
            raise MethodError(CATALOG_LOST, "the catalog of images is being rebuilt", catalog.loss_epoch.to_bytes(8))
        return handler(catalog, call)

    return method(checked)
