"""The catalog: every image's and snapshot's header, and who holds it. Each change to an image is one commit here."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from crushstore.block import calls
from crushstore.block.records import (
    HELD,
    IMAGE_EXISTS,
    MAX_FAMILY_VOLUMES,
    MAX_HOLDERS,
    NO_SUCH_IMAGE,
    NOT_HOLDER,
    Sighting,
    SweepPlan,
    Volume,
    branch_of,
    refused,
)
from crushstore.errors import MethodError
from osd.methods.dispatch import CHORE_KEY, StoredObject
from osd.methods.images.entries import (
    FAMILY,
    NAME,
    PAGE,
    PAST,
    SWEEP,
    VOLUME,
    catalog_method,
    claim_name,
    count,
    counts_of,
    decode_volume,
    encode,
    find,
    key_of,
    new_branch,
    put,
    queue_sweep,
    volumes_of,
)

_ASKED_SECONDS = 2.0


@dataclass
class _Presence:
    """What only the primary knows of one holder."""

    seen_at: float = 0.0
    asked: dict[str, tuple[int, float]] = field(default_factory=dict)  # Snapshots, each with its token and when.


def _get(catalog: StoredObject, name: str) -> Volume:
    if (volume := find(catalog, name)) is None:
        kind = "snapshot" if "@" in name else "image"
        raise MethodError(NO_SUCH_IMAGE, f"there is no {kind} {name}.\nFor the list, run: crushstore image list")
    return volume


def _get_complete(catalog: StoredObject, name: str) -> Volume:
    if not (volume := _get(catalog, name)).complete:
        raise refused(f"the import of {name} has not ended. If it was cut short, remove the image and import it again.")
    return volume


def _presence(catalog: StoredObject, token: int) -> _Presence:
    presence: _Presence = catalog.memory.setdefault(token, _Presence())
    return presence


def _sightings(catalog: StoredObject, volume: Volume) -> list[Sighting]:
    now = catalog.serving_seconds
    return [Sighting(holder, now - _presence(catalog, holder.token).seen_at) for holder in volume.holders]


def _held(catalog: StoredObject, volume: Volume) -> MethodError:
    sightings = _sightings(catalog, volume)
    newest = min(sightings, key=lambda sighting: sighting.silent_seconds).holder
    return MethodError(HELD, f"{volume.name} is in use by {newest}", encode((volume, sightings)))


def _refuse_if_held(catalog: StoredObject, *volumes: Volume) -> None:
    for volume in volumes:
        if volume.holders:
            raise _held(catalog, volume)


def _get_as_holder(catalog: StoredObject, name: str, token: int) -> Volume:
    volume = find(catalog, name)
    if volume is None or all(holder.token != token for holder in volume.holders):
        raise MethodError(NOT_HOLDER, f"{name} is no longer held by this program")
    return volume


def _view_dropped(catalog: StoredObject, family: int) -> None:
    """Queue a sweep, and let each image reuse the layers that it now has to itself."""
    queue_sweep(catalog, family)
    volumes = volumes_of(catalog, family)
    tips: dict[int, list[int]] = {}
    for tip in sorted(tip for volume in volumes for tip in volume.view):
        tips.setdefault(branch_of(tip), []).append(tip)
    for image in volumes:
        if not image.is_snapshot:
            # Each list has the image's own tip too, so another volume sees as far as its second highest.
            shared = max((min(tip, on[-2]) for tip in image.view if len(on := tips[branch_of(tip)]) > 1), default=0)
            if shared != image.shared:
                put(catalog, replace(image, shared=shared))


def _add_snapshot(catalog: StoredObject, image: Volume, name: str, token: int) -> Volume:
    count(catalog, image.family, 1)
    snapshot = replace(image, name=name, shared=image.view[-1], created_ns=catalog.time_ns, holders=(), token=token)
    return put(catalog, snapshot)


def _next_generation(catalog: StoredObject, image: Volume, shared: int) -> Volume:
    return put(catalog, replace(image, view=(*image.view[:-1], image.view[-1] + 1), shared=shared))


@catalog_method
def get_volume(catalog: StoredObject, call: calls.GetVolume) -> Volume:
    return _get(catalog, call.name)


@catalog_method
def list_volumes(catalog: StoredObject, call: calls.ListVolumes) -> list[Volume]:
    start = key_of(VOLUME, call.after_family, call.after_name) + b"\0"
    return [decode_volume(stored) for _, stored in catalog.scan(start, VOLUME + PAST, PAGE)]


@catalog_method
def create_image(catalog: StoredObject, call: calls.CreateImage) -> Volume:
    if catalog.size(key_of(FAMILY, call.family)) is not None:
        raise refused("the new image's id is taken. Try again.")
    claim_name(catalog, call.name, call.family)
    count(catalog, call.family, 1)
    image = Volume(call.name, call.family, call.size, new_branch(catalog, call.family, ()), 0, catalog.time_ns)
    if call.importer:
        image = replace(image, holders=(call.importer,), complete=False)
        _presence(catalog, call.importer.token).seen_at = catalog.serving_seconds
    return put(catalog, image)


@catalog_method
def clone_image(catalog: StoredObject, call: calls.CloneImage) -> Volume:
    source = _get(catalog, call.snapshot)
    claim_name(catalog, call.name, source.family)
    count(catalog, source.family, 1)
    view, tip = new_branch(catalog, source.family, source.view), source.view[-1]
    return put(catalog, Volume(call.name, source.family, source.size, view, tip, catalog.time_ns, source.name, tip))


@catalog_method
def grow_image(catalog: StoredObject, call: calls.GrowImage) -> Volume:
    image = _get_complete(catalog, call.name)
    if call.size < image.size:
        raise refused(f"{image.name} already has {image.size:,} bytes")
    return put(catalog, replace(image, size=call.size))


@catalog_method
def set_image_size(catalog: StoredObject, call: calls.SetImageSize) -> Volume:
    return put(catalog, replace(_get_as_holder(catalog, call.name, call.token), size=call.size, complete=True))


@catalog_method
def rename_image(catalog: StoredObject, call: calls.RenameImage) -> None:
    image = _get(catalog, call.name)
    volumes = [image, *volumes_of(catalog, image.family, f"{image.name}@")]
    claim_name(catalog, call.new_name, image.family)
    _refuse_if_held(catalog, *volumes)
    catalog.delete(NAME + image.name.encode())
    for volume in volumes:
        catalog.delete(key_of(VOLUME, volume.family, volume.name))
        put(catalog, replace(volume, name=call.new_name + volume.name.removeprefix(image.name)))


@catalog_method
def roll_back_image(catalog: StoredObject, call: calls.RollBackImage) -> Volume:
    snapshot = _get(catalog, call.snapshot)
    image = _get(catalog, snapshot.image)
    _refuse_if_held(catalog, image)
    put(catalog, replace(image, size=snapshot.size, view=new_branch(catalog, image.family, snapshot.view)))
    _view_dropped(catalog, image.family)
    return _get(catalog, image.name)


@catalog_method
def remove_volume(catalog: StoredObject, call: calls.RemoveVolume) -> None:
    volume = _get(catalog, call.name)
    snapshots = volumes_of(catalog, volume.family, f"{volume.name}@")
    if snapshots and not call.with_snapshots:
        raise refused(f"{volume.name} has snapshots, such as {snapshots[0].name}. To remove them too, add --snapshots")
    _refuse_if_held(catalog, volume, *snapshots)
    for removed in (volume, *snapshots):
        catalog.delete(key_of(VOLUME, volume.family, removed.name))
    if not volume.is_snapshot:
        catalog.delete(NAME + volume.name.encode())
    count(catalog, volume.family, -1 - len(snapshots))
    _view_dropped(catalog, volume.family)


@catalog_method
def take_snapshot(catalog: StoredObject, call: calls.TakeSnapshot) -> Volume:
    if (existing := find(catalog, call.name)) is not None:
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
        wanted = asked.pop(name, (None,))[0] == token and find(catalog, name) is None
        if wanted and counts_of(catalog, image.family).volumes < MAX_FAMILY_VOLUMES:
            shared = _add_snapshot(catalog, image, name, token).shared
    # Even with no snapshot, so that a late duplicate of this call does nothing.
    return _next_generation(catalog, image, shared)


@catalog_method
def hold_volume(catalog: StoredObject, call: calls.HoldVolume) -> Volume:
    volume = _get_complete(catalog, call.name)
    if len(volume.holders) >= (MAX_HOLDERS if volume.is_snapshot else 1):
        raise _held(catalog, volume)
    _presence(catalog, call.holder.token).seen_at = catalog.serving_seconds
    return put(catalog, replace(volume, holders=(*volume.holders, call.holder)))


@catalog_method
def renew_volume_hold(catalog: StoredObject, call: calls.RenewVolumeHold) -> tuple[Volume, dict[str, int]]:
    volume = _get_as_holder(catalog, call.name, call.token)
    presence = _presence(catalog, call.token)
    now = presence.seen_at = catalog.serving_seconds
    presence.asked = {name: asked for name, asked in presence.asked.items() if now < asked[1] + _ASKED_SECONDS}
    return volume, {name: token for name, (token, _) in presence.asked.items()}


@catalog_method
def release_volume(catalog: StoredObject, call: calls.ReleaseVolume) -> None:
    if (volume := find(catalog, call.name)) is not None:
        put(catalog, replace(volume, holders=tuple(one for one in volume.holders if one.token != call.token)))
    catalog.memory.pop(call.token, None)


@catalog_method
def sight_holders(catalog: StoredObject, call: calls.SightHolders) -> list[Sighting]:
    volume = find(catalog, call.name)
    return _sightings(catalog, volume) if volume else []


@catalog_method
def note_digest(catalog: StoredObject, call: calls.NoteDigest) -> None:
    volume = find(catalog, call.name)
    if volume and volume.is_snapshot and (volume.family, volume.view) == (call.family, call.view):
        put(catalog, replace(volume, digest=call.digest))


@catalog_method
def next_sweep(catalog: StoredObject, call: calls.NextSweep) -> SweepPlan | None:
    waiting = catalog.sizes(key_of(SWEEP, call.after_family + 1), SWEEP + PAST, 1)
    if not waiting:
        if not catalog.sizes(SWEEP, SWEEP + PAST, 1) and catalog.size(CHORE_KEY) is not None:
            catalog.delete(CHORE_KEY)
        return None
    family = int.from_bytes(waiting[0][0][len(SWEEP) :])
    counts, volumes = counts_of(catalog, family), volumes_of(catalog, family)
    heads = [volume.view[-1] for volume in volumes if not volume.is_snapshot]
    return SweepPlan(family, counts.version, [volume.view for volume in volumes], heads, counts.next_branch)


@catalog_method
def finish_sweep(catalog: StoredObject, call: calls.FinishSweep) -> None:
    counts = counts_of(catalog, call.family)
    if counts.version == call.version:
        catalog.delete(key_of(SWEEP, call.family))
        if not counts.volumes:
            catalog.delete(key_of(FAMILY, call.family))
