"""The catalog: every image's and snapshot's header, and who holds it. Each change to an image is one commit here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import wraps

import msgspec
from msgspec.structs import replace

from crushstore.block import calls
from crushstore.block.records import (
    CATALOG_LOST,
    HELD,
    IMAGE_EXISTS,
    IMAGE_FORMAT,
    MAX_FAMILY_VOLUMES,
    MAX_HOLDERS,
    MAX_VIEW_BRANCHES,
    NO_SUCH_IMAGE,
    NOT_HOLDER,
    Sighting,
    SweepPlan,
    View,
    Volume,
    branch_of,
    first_layer,
    refused,
)
from crushstore.errors import MethodError
from osd.methods.dispatch import CHORE_KEY, StoredObject, method

SWEEP_CHORE = b"sweep images"

_NAME = b"n"  # An image's name, to its family's id.
_FAMILY = b"f"
_VOLUME = b"v"  # The family's id, then the volume's name.
_SWEEP = b"s"  # The id of a family that has records to free.
REBUILT = b"r"  # The epoch of the last loss of its PG that it has been rebuilt after.
_PAST = b"\xff" * 9
_PAGE = 500
_SKIPPED_BRANCHES = 1 << 20
_ASKED_SECONDS = 2.0


class _Family(msgspec.Struct):
    volumes: int = 0
    next_branch: int = 1
    version: int = 0  # Counts the changes that left something to free.


@dataclass
class _Presence:
    """What only the primary knows of one holder."""

    seen_at: float = 0.0
    asked: dict[str, tuple[int, float]] = field(default_factory=dict)  # Snapshots, each with its token and when.


_encode = msgspec.msgpack.Encoder().encode
_decode_family = msgspec.msgpack.Decoder(_Family).decode
_volume_decoder = msgspec.msgpack.Decoder(Volume)


def _key(kind: bytes, family: int, name: str = "") -> bytes:
    return kind + family.to_bytes(8) + name.encode()


def _decode_volume(stored: bytes) -> Volume:
    volume = _volume_decoder.decode(stored)
    if volume.format != IMAGE_FORMAT:
        raise refused(f"{volume.name} has format {volume.format}, and this release reads {IMAGE_FORMAT}")
    return volume


def _find(catalog: StoredObject, name: str) -> Volume | None:
    family = catalog.get(_NAME + name.partition("@")[0].encode())
    stored = family and catalog.get(_VOLUME + family + name.encode())
    return _decode_volume(stored) if stored else None


def _get(catalog: StoredObject, name: str) -> Volume:
    if (volume := _find(catalog, name)) is None:
        kind = "snapshot" if "@" in name else "image"
        raise MethodError(NO_SUCH_IMAGE, f"there is no {kind} {name}.\nFor the list, run: crushstore image list")
    return volume


def _get_complete(catalog: StoredObject, name: str) -> Volume:
    if not (volume := _get(catalog, name)).complete:
        raise refused(f"the import of {name} has not ended. If it was cut short, remove the image and import it again.")
    return volume


def _put(catalog: StoredObject, volume: Volume) -> Volume:
    catalog.put(_key(_VOLUME, volume.family, volume.name), _encode(volume))
    return volume


def _volumes(catalog: StoredObject, family: int, prefix: str = "") -> list[Volume]:
    start = _key(_VOLUME, family, prefix)
    return [_decode_volume(stored) for _, stored in catalog.scan(start, start + _PAST, MAX_FAMILY_VOLUMES)]


def _family(catalog: StoredObject, family: int) -> _Family:
    if stored := catalog.get(_key(_FAMILY, family)):
        return _decode_family(stored)
    if not (volumes := _volumes(catalog, family)):
        return _Family()
    # A scrub discarded the record. Branches past those in use may still have patches, and must not be used again.
    return _Family(len(volumes), max(branch_of(volume.view[-1]) for volume in volumes) + _SKIPPED_BRANCHES)


def _count(catalog: StoredObject, family: int, added: int) -> None:
    counts = _family(catalog, family)
    counts.volumes += added
    if counts.volumes > MAX_FAMILY_VOLUMES:
        raise refused(f"an image, its clones and all their snapshots may number {MAX_FAMILY_VOLUMES}. Remove some.")
    catalog.put(_key(_FAMILY, family), _encode(counts))


def _branch(catalog: StoredObject, family: int, base: View) -> View:
    if len(base) >= MAX_VIEW_BRANCHES:
        raise refused(
            f"this snapshot descends from {MAX_VIEW_BRANCHES} clones and rollbacks, which is the limit. "
            "Export it and import it as a new image."
        )
    counts = _family(catalog, family)
    catalog.put(_key(_FAMILY, family), _encode(replace(counts, next_branch=counts.next_branch + 1)))
    return (*base, first_layer(counts.next_branch))


def _claim_name(catalog: StoredObject, name: str, family: int) -> None:
    if catalog.size(_NAME + name.encode()) is not None:
        raise MethodError(IMAGE_EXISTS, f"the image {name} already exists")
    catalog.put(_NAME + name.encode(), family.to_bytes(8))


def _presence(catalog: StoredObject, token: int) -> _Presence:
    presence: _Presence = catalog.memory.setdefault(token, _Presence())
    return presence


def _sightings(catalog: StoredObject, volume: Volume) -> list[Sighting]:
    now = catalog.serving_seconds
    return [Sighting(holder, now - _presence(catalog, holder.token).seen_at) for holder in volume.holders]


def _held(catalog: StoredObject, volume: Volume) -> MethodError:
    sightings = _sightings(catalog, volume)
    newest = min(sightings, key=lambda sighting: sighting.silent_seconds).holder
    return MethodError(HELD, f"{volume.name} is in use by {newest}", _encode((volume, sightings)))


def _refuse_if_held(catalog: StoredObject, *volumes: Volume) -> None:
    for volume in volumes:
        if volume.holders:
            raise _held(catalog, volume)


def _get_as_holder(catalog: StoredObject, name: str, token: int) -> Volume:
    volume = _find(catalog, name)
    if volume is None or all(holder.token != token for holder in volume.holders):
        raise MethodError(NOT_HOLDER, f"{name} is no longer held by this program")
    return volume


def queue_sweep(catalog: StoredObject, family: int) -> None:
    counts = _family(catalog, family)
    catalog.put(_key(_FAMILY, family), _encode(replace(counts, version=counts.version + 1)))
    catalog.put(_key(_SWEEP, family), b"")
    catalog.put(CHORE_KEY, SWEEP_CHORE)


def _view_dropped(catalog: StoredObject, family: int) -> None:
    """Queue a sweep, and let each image reuse the layers that it now has to itself."""
    queue_sweep(catalog, family)
    volumes = _volumes(catalog, family)
    tips: dict[int, list[int]] = {}
    for tip in sorted(tip for volume in volumes for tip in volume.view):
        tips.setdefault(branch_of(tip), []).append(tip)
    for image in volumes:
        if not image.is_snapshot:
            # Each list has the image's own tip too, so another volume sees as far as its second highest.
            shared = max((min(tip, on[-2]) for tip in image.view if len(on := tips[branch_of(tip)]) > 1), default=0)
            if shared != image.shared:
                _put(catalog, replace(image, shared=shared))


def _add_snapshot(catalog: StoredObject, image: Volume, name: str, token: int) -> Volume:
    _count(catalog, image.family, 1)
    snapshot = replace(image, name=name, shared=image.view[-1], created_ns=catalog.time_ns, holders=(), token=token)
    return _put(catalog, snapshot)


def _next_generation(catalog: StoredObject, image: Volume, shared: int) -> Volume:
    return _put(catalog, replace(image, view=(*image.view[:-1], image.view[-1] + 1), shared=shared))


def families(catalog: StoredObject) -> Iterator[int]:
    start = _FAMILY
    while page := catalog.sizes(start, _FAMILY + _PAST, _PAGE):
        yield from (int.from_bytes(key[len(_FAMILY) :]) for key, _ in page)
        start = page[-1][0] + b"\0"


def family_records(catalog: StoredObject, family: int) -> list[tuple[bytes, bytes]]:
    """Its counts, and then its volumes. Nothing if it is gone."""
    counts, start = _family(catalog, family), _key(_VOLUME, family)
    if counts == _Family():
        return []
    return [(_key(_FAMILY, family), _encode(counts)), *catalog.scan(start, start + _PAST, MAX_FAMILY_VOLUMES)]


def restore(catalog: StoredObject, family: int, records: list[tuple[bytes, bytes]]) -> None:
    """A family's backup may have a name that it gave up just before the loss, and that another has taken."""
    if catalog.size(_key(_FAMILY, family)) is not None:
        return
    catalog.put(*records[0])
    names: dict[str, str] = {}
    for volume in [_decode_volume(stored) for _, stored in records[1:]]:
        if volume.image not in names:
            taken = catalog.size(_NAME + volume.image.encode()) is not None
            names[volume.image] = f"{volume.image[:25]}-{family:x}" if taken else volume.image
            _claim_name(catalog, names[volume.image], family)
        _put(catalog, replace(volume, name=names[volume.image] + volume.name.removeprefix(volume.image)))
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


@catalog_method
def get_volume(catalog: StoredObject, call: calls.GetVolume) -> Volume:
    return _get(catalog, call.name)


@catalog_method
def list_volumes(catalog: StoredObject, call: calls.ListVolumes) -> list[Volume]:
    start = _key(_VOLUME, call.after_family, call.after_name) + b"\0"
    return [_decode_volume(stored) for _, stored in catalog.scan(start, _VOLUME + _PAST, _PAGE)]


@catalog_method
def create_image(catalog: StoredObject, call: calls.CreateImage) -> Volume:
    if catalog.size(_key(_FAMILY, call.family)) is not None:
        raise refused("the new image's id is taken. Try again.")
    _claim_name(catalog, call.name, call.family)
    _count(catalog, call.family, 1)
    image = Volume(call.name, call.family, call.size, _branch(catalog, call.family, ()), 0, catalog.time_ns)
    if call.importer:
        image = replace(image, holders=(call.importer,), complete=False)
        _presence(catalog, call.importer.token).seen_at = catalog.serving_seconds
    return _put(catalog, image)


@catalog_method
def clone_image(catalog: StoredObject, call: calls.CloneImage) -> Volume:
    source = _get(catalog, call.snapshot)
    _claim_name(catalog, call.name, source.family)
    _count(catalog, source.family, 1)
    view, tip = _branch(catalog, source.family, source.view), source.view[-1]
    return _put(catalog, Volume(call.name, source.family, source.size, view, tip, catalog.time_ns, source.name, tip))


@catalog_method
def grow_image(catalog: StoredObject, call: calls.GrowImage) -> Volume:
    image = _get_complete(catalog, call.name)
    if call.size < image.size:
        raise refused(f"{image.name} already has {image.size:,} bytes")
    return _put(catalog, replace(image, size=call.size))


@catalog_method
def set_image_size(catalog: StoredObject, call: calls.SetImageSize) -> Volume:
    return _put(catalog, replace(_get_as_holder(catalog, call.name, call.token), size=call.size, complete=True))


@catalog_method
def rename_image(catalog: StoredObject, call: calls.RenameImage) -> None:
    image = _get(catalog, call.name)
    volumes = [image, *_volumes(catalog, image.family, f"{image.name}@")]
    _claim_name(catalog, call.new_name, image.family)
    _refuse_if_held(catalog, *volumes)
    catalog.delete(_NAME + image.name.encode())
    for volume in volumes:
        catalog.delete(_key(_VOLUME, volume.family, volume.name))
        _put(catalog, replace(volume, name=call.new_name + volume.name.removeprefix(image.name)))


@catalog_method
def roll_back_image(catalog: StoredObject, call: calls.RollBackImage) -> Volume:
    snapshot = _get(catalog, call.snapshot)
    image = _get(catalog, snapshot.image)
    _refuse_if_held(catalog, image)
    _put(catalog, replace(image, size=snapshot.size, view=_branch(catalog, image.family, snapshot.view)))
    _view_dropped(catalog, image.family)
    return _get(catalog, image.name)


@catalog_method
def remove_volume(catalog: StoredObject, call: calls.RemoveVolume) -> None:
    volume = _get(catalog, call.name)
    snapshots = _volumes(catalog, volume.family, f"{volume.name}@")
    if snapshots and not call.with_snapshots:
        raise refused(f"{volume.name} has snapshots, such as {snapshots[0].name}. To remove them too, add --snapshots")
    _refuse_if_held(catalog, volume, *snapshots)
    for removed in (volume, *snapshots):
        catalog.delete(_key(_VOLUME, volume.family, removed.name))
    if not volume.is_snapshot:
        catalog.delete(_NAME + volume.name.encode())
    _count(catalog, volume.family, -1 - len(snapshots))
    _view_dropped(catalog, volume.family)


@catalog_method
def take_snapshot(catalog: StoredObject, call: calls.TakeSnapshot) -> Volume:
    if (existing := _find(catalog, call.name)) is not None:
        if existing.token != call.token:
            raise MethodError(IMAGE_EXISTS, f"the snapshot {call.name} already exists")
        return existing
    image = _get_complete(catalog, call.name.partition("@")[0])
    snapshot = _add_snapshot(catalog, image, call.name, call.token)
    if image.holders:
        # Only the holder knows a moment when no write is in flight. Raising undoes what is above.
        _presence(catalog, image.holders[0].token).asked[call.name] = call.token, catalog.serving_seconds
        raise _held(catalog, image)
    _next_generation(catalog, image, shared=image.view[-1])
    return snapshot


@catalog_method
def seal_generation(catalog: StoredObject, call: calls.SealGeneration) -> Volume:
    image = _get_as_holder(catalog, call.name, call.token)
    if image.view[-1] != call.layer:
        return image
    shared, asked = image.shared, _presence(catalog, call.token).asked
    for name, token in call.snapshots.items():
        # A request that is gone may have been served, and its snapshot removed since.
        wanted = asked.pop(name, (None,))[0] == token and _find(catalog, name) is None
        if wanted and _family(catalog, image.family).volumes < MAX_FAMILY_VOLUMES:
            shared = _add_snapshot(catalog, image, name, token).shared
    # Even with no snapshot, so that a late duplicate of this call does nothing.
    return _next_generation(catalog, image, shared)


@catalog_method
def hold_volume(catalog: StoredObject, call: calls.HoldVolume) -> Volume:
    volume = _get_complete(catalog, call.name)
    if len(volume.holders) >= (MAX_HOLDERS if volume.is_snapshot else 1):
        raise _held(catalog, volume)
    _presence(catalog, call.holder.token).seen_at = catalog.serving_seconds
    return _put(catalog, replace(volume, holders=(*volume.holders, call.holder)))


@catalog_method
def renew_volume_hold(catalog: StoredObject, call: calls.RenewVolumeHold) -> tuple[Volume, dict[str, int]]:
    volume = _get_as_holder(catalog, call.name, call.token)
    presence = _presence(catalog, call.token)
    now = presence.seen_at = catalog.serving_seconds
    presence.asked = {name: asked for name, asked in presence.asked.items() if now < asked[1] + _ASKED_SECONDS}
    return volume, {name: token for name, (token, _) in presence.asked.items()}


@catalog_method
def release_volume(catalog: StoredObject, call: calls.ReleaseVolume) -> None:
    if (volume := _find(catalog, call.name)) is not None:
        _put(catalog, replace(volume, holders=tuple(one for one in volume.holders if one.token != call.token)))
    catalog.memory.pop(call.token, None)


@catalog_method
def sight_holders(catalog: StoredObject, call: calls.SightHolders) -> list[Sighting]:
    volume = _find(catalog, call.name)
    return _sightings(catalog, volume) if volume else []


@catalog_method
def note_digest(catalog: StoredObject, call: calls.NoteDigest) -> None:
    volume = _find(catalog, call.name)
    if volume and volume.is_snapshot and (volume.family, volume.view) == (call.family, call.view):
        _put(catalog, replace(volume, digest=call.digest))


@catalog_method
def next_sweep(catalog: StoredObject, call: calls.NextSweep) -> SweepPlan | None:
    waiting = catalog.sizes(_key(_SWEEP, call.after_family + 1), _SWEEP + _PAST, 1)
    if not waiting:
        if not catalog.sizes(_SWEEP, _SWEEP + _PAST, 1) and catalog.size(CHORE_KEY) is not None:
            catalog.delete(CHORE_KEY)
        return None
    family = int.from_bytes(waiting[0][0][len(_SWEEP) :])
    counts, volumes = _family(catalog, family), _volumes(catalog, family)
    heads = [volume.view[-1] for volume in volumes if not volume.is_snapshot]
    return SweepPlan(family, counts.version, [volume.view for volume in volumes], heads, counts.next_branch)


@catalog_method
def finish_sweep(catalog: StoredObject, call: calls.FinishSweep) -> None:
    counts = _family(catalog, call.family)
    if counts.version == call.version:
        catalog.delete(_key(_SWEEP, call.family))
        if not counts.volumes:
            catalog.delete(_key(_FAMILY, call.family))
