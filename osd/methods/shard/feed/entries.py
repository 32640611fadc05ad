"""Writing entries."""

from msgspec.structs import asdict

from crushstore.namespace.calls.editing import FlushFile
from crushstore.namespace.calls.files import UpdateHead
from crushstore.namespace.calls.folders import RenameFile
from crushstore.namespace.calls.moves import Fence
from crushstore.namespace.model.actors import Action, Cause
from crushstore.namespace.model.bucket_records import BucketInfo, BucketSettings
from crushstore.namespace.model.feed import Deed, Entry
from crushstore.namespace.model.names import ROOT_ID
from crushstore.namespace.model.records import Head
from osd.methods.shard.kinds import FEED, FEED_BYTES
from osd.methods.shard.state import Shard, encode

_DEEDS: dict[Action, Deed] = {
    "put": "put",
    "truncate": "put",
    "flush": "write",
    "update": "update",
    "restore": "restore",
    "delete": "delete",
    "expire": "expire",
    "rename": "rename",
    "link": "link",
}
_FIRST_PLACE = bytes(4)


def _append(shard: Shard, suffix: bytes, entry: Entry) -> None:
    entry.sequence = entry.sequence or shard.next_sequence()
    value = encode(entry)
    shard.put(FEED + entry.sequence.to_bytes(8) + suffix, value)
    shard.usage.shard_bytes += FEED_BYTES + len(value)
    if not shard.feed_is_tended:
        shard.feed_is_tended = True
        shard.wake_chore()


def _other_name(cause: Cause, path: bytes, is_source: bool) -> bytes:
    if isinstance(cause, RenameFile):
        return cause.target if is_source else cause.key
    for pair in cause.pairs if isinstance(cause, Fence) else ():
        here, there = pair if is_source else pair[::-1]
        if path == here or (here.endswith(b"/") and path.startswith(here)):
            return there + path[len(here) :]
    return b""


def _name_of_shared(cause: Cause, head: Head) -> bytes | None:
    """None if the change concerns only the file's names, which have entries of their own."""
    if head.file_id == ROOT_ID:
        return b"" if cause.action == "update" else None
    if isinstance(cause, FlushFile | UpdateHead):
        return cause.name
    return b"" if cause.action == "restore" else None


def note_change(
    shard: Shard, suffix: bytes, path: bytes, key: bytes, cause: Cause, old: Head | None, new: Head | None
) -> None:
    """Call it once the change is made."""
    action, head = _DEEDS.get(cause.action), new or old
    name = path if key[0] or not head else _name_of_shared(cause, head)
    if not action or not head or name is None:
        return
    if isinstance(cause, FlushFile) and cause.compacts is not None:
        return
    if isinstance(cause, Fence) and cause.exchange:
        return  # The folder's own head, which the entry of the whole folder stands for.
    if action == "link" and _other_name(cause, path, True):
        if new is None:
            return
        action = "update"  # The name that the file had is taken out, and put back as one of several.
    elif action == "write" and old is None:
        action = "put"
    entry = Entry(
        shard.stored.time_ns,
        action,
        name.decode(),
        cause.actor,
        shard.state.info.generation,
        # A new small file saves no ledger, so its entry takes its body's number.
        head.body if old is None and head.body == shard.ledger.sequence else 0,
        head.file_id,
        head.size,
        head.etag,
    )
    if shard.settings.versioning != "off":
        entry.version = head.version
    if new is None or new.delete_marker:
        entry.gone, entry.marker = True, new is not None
    if action in ("rename", "link"):
        entry.other = _other_name(cause, path, entry.gone).decode()
    if head.link or head.links:
        entry.linked = True
    if key != name:
        entry.stored = key
    _append(shard, suffix, entry)


def _changed_settings(old: BucketSettings, new: BucketSettings) -> str:
    """Documents are only named, since a policy may be long."""
    before, after = asdict(old), asdict(new)
    names = [name for name in before if before[name] != after[name] and name != "documents"]
    changes = [f"{name}={after[name]}" if isinstance(after[name], int | str) else name for name in names]
    if "consumers" in changes:
        changes.remove("consumers")
        changes += [f"added {name}" for name in new.consumers if name not in old.consumers]
        changes += [f"removed {name}" for name in old.consumers if name not in new.consumers]
    documents = sorted({*old.documents, *new.documents})
    return ", ".join(changes + [name for name in documents if old.documents.get(name) != new.documents.get(name)])


def note_bucket_change(shard: Shard, fence: Fence, new: BucketInfo) -> None:
    """Call it before the shard takes `new`. Only the first shard writes anything."""
    old = shard.state.info
    if shard.low or not (shard.feeds or new.settings.feeds):
        return

    def note(action: Deed, key: bytes = b"", detail: str = "", other: bytes = b"") -> None:
        entry = Entry(shard.stored.time_ns, action, key.decode(), fence.actor, old.generation, detail=detail)
        entry.other, entry.whole = other.decode(), bool(other)
        _append(shard, _FIRST_PLACE, entry)

    if fence.exchange and not fence.needs_empty:
        note("rename" if len(fence.pairs) == 1 else "exchange", fence.exchange[1], other=fence.exchange[0])
    if fence.remark or old.settings != new.settings:
        note("configure", detail=fence.remark or _changed_settings(old.settings, new.settings))
    for verb, these, those in (("created", new.snapshots, old.snapshots), ("removed", old.snapshots, new.snapshots)):
        numbers = {snapshot.number for snapshot in those}
        for snapshot in these:
            if snapshot.number not in numbers:
                note("snapshot", detail=f"{verb} {snapshot.name}")
