"""The catalog's backups, family by family, and rebuilding it from them. `crushstore.block.catalog` drives both."""

from compression import zstd

import msgspec

from crushstore.block import calls
from crushstore.block.records import FamilyBackup, Stamp
from osd.methods.dispatch import StoredObject, method
from osd.methods.images import entries

# In the catalog.
_BACKUPS_MADE = b"b"
_REBUILDING = b"e"  # The epoch of the loss whose leavings are gone.
# In a backup.
_EPOCH = b"e"  # The loss of its own PG that its records are newer than.
_FLOOR = b"d"  # The highest stamp that has dropped a family, or that a rebuilding has begun with.
_KEPT = b"k"
_PAST = b"\xff"
_PAGE = 1000

_encode = msgspec.msgpack.encode
_decode_backup = msgspec.msgpack.Decoder(FamilyBackup).decode
_decode_stamp = msgspec.msgpack.Decoder(Stamp).decode
_decode_records = msgspec.msgpack.Decoder(list[tuple[bytes, bytes]]).decode


def _floor(keeper: StoredObject) -> Stamp:
    return _decode_stamp(stored) if (stored := keeper.get(_FLOOR)) else (0, 0)


def _clear_after_loss(stored: StoredObject, key: bytes) -> None:
    """The PG's new primary may have had an old copy of it."""
    if int.from_bytes(stored.get(key) or b"") != stored.loss_epoch:
        start = b""
        while page := stored.sizes(start, _PAST, _PAGE):
            for old, _ in page:
                stored.delete(old)
            start = page[-1][0] + b"\0"
        stored.put(key, stored.loss_epoch.to_bytes(8))


@entries.catalog_method
def make_family_backup(catalog: StoredObject, call: calls.MakeFamilyBackup) -> FamilyBackup:
    made = int.from_bytes(catalog.get(_BACKUPS_MADE) or b"")
    catalog.put(_BACKUPS_MADE, (made + 1).to_bytes(8))
    if not made and not catalog.loss_epoch:
        # Those that the first release made have no backup yet, and a sweep begins with one.
        for family in entries.families(catalog):
            if family != call.family:
                entries.queue_sweep(catalog, family)
    records = entries.family_records(catalog, call.family)
    return FamilyBackup(call.family, (catalog.loss_epoch, made), zstd.compress(_encode(records)) if records else b"")


@method
def keep_family_backup(keeper: StoredObject, call: calls.KeepFamilyBackup) -> bool:
    _clear_after_loss(keeper, _EPOCH)
    new, key = call.backup, _KEPT + call.backup.family.to_bytes(8)
    floor = _floor(keeper)
    if new.stamp[0] < floor[0]:
        return False
    if (kept := keeper.get(key)) is not None and (old := _decode_backup(kept)).stamp >= new.stamp:
        return old.records == new.records
    if not new.records:
        keeper.delete(key)
        keeper.put(_FLOOR, _encode(max(floor, new.stamp)))
    elif kept is None and new.stamp < floor:
        return False
    else:
        keeper.put(key, _encode(new))
    return True


@method
def next_family_backup(keeper: StoredObject, call: calls.NextFamilyBackup) -> FamilyBackup | None:
    _clear_after_loss(keeper, _EPOCH)
    if _floor(keeper)[0] < call.loss_epoch:
        keeper.put(_FLOOR, _encode((call.loss_epoch, 0)))
    found = keeper.scan(_KEPT + (call.after_family + 1).to_bytes(8), _KEPT + _PAST * 9, 1)
    return _decode_backup(found[0][1]) if found else None


@method
def restore_family(catalog: StoredObject, call: calls.RestoreFamily) -> None:
    if entries.is_whole(catalog) or call.loss_epoch != catalog.loss_epoch:
        return
    _clear_after_loss(catalog, _REBUILDING)
    if call.backup is None:
        catalog.put(entries.REBUILT, catalog.loss_epoch.to_bytes(8))
    else:
        entries.restore(catalog, call.backup.family, _decode_records(zstd.decompress(call.backup.records)))
