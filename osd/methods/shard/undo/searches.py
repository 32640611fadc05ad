"""Methods that search, read and empty a shard's trash. A bucket that was removed answers them too."""

import msgspec

from crushstore.namespace.calls.undo import EraseTrash, GetTrashed, ListTrash, MarkRestored
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.records import Found, Head
from crushstore.namespace.model.trash import BriefTrashed, Erased, Trashed, TrashRow
from crushstore.wire.call import Call
from osd.methods.shard.kinds import TRASH, decode_trashed
from osd.methods.shard.state import Shard, encode, past, shard_method
from osd.methods.shard.undo import trash

_SEARCHED_ROWS = 1024
_decode_brief = msgspec.msgpack.Decoder(BriefTrashed).decode


class ExpireTrash(Call[float]):
    """Erase some of what has had its time. Returns the seconds until more is due."""

    effect = "free"
    idempotent = True
    most_seconds: int  # What a cluster that is filling up leaves of that time.
    limit: int


def _admit(shard: Shard, generation: int) -> None:
    if shard.state.phase != "removed":
        shard.admit(generation)


def _is_within(name: bytes, path: bytes) -> bool:
    """The empty path takes in shared heads, and NUL takes in nothing else."""
    return name.startswith(path) and (path[-1:] in (b"", b"/", b"\0") or name[len(path) : len(path) + 1] in (b"", b"/"))


def _row(record: bytes, trashed: Trashed, head: Head) -> TrashRow:
    return TrashRow(
        record[1:].hex(),
        trashed.path.decode(),
        head.size,
        trashed.time_ns,
        trashed.action,
        trashed.actor,
        head.etag,
        head.modified_ns,
        head.file_id,
        bool(head.link),
        trashed.restored,
    )


@shard_method
def list_trash(shard: Shard, call: ListTrash) -> tuple[list[TrashRow], bytes | None]:
    _admit(shard, call.generation)
    since_ns = max(call.since_ns, shard.stored.time_ns - shard.settings.trash_seconds * 10**9)
    found = shard.stored.scan(TRASH, call.before or past(TRASH), _SEARCHED_ROWS, reverse=True)
    rows, path, is_recent = [], call.path, False
    for record, value in found:
        brief = _decode_brief(value)
        if brief.time_ns <= since_ns:
            continue
        is_recent = True
        if _is_within(brief.path, path) or (brief.path.endswith(b"/") and path.startswith(brief.path)):
            trashed = decode_trashed(value)
            if trashed.head and shard.owns(record):
                rows.append(_row(record, trashed, trashed.head))
    return rows, found[-1][0] if is_recent and len(found) == _SEARCHED_ROWS else None


def _find(shard: Shard, record: bytes) -> Trashed | None:
    value = shard.stored.get(TRASH + record) if shard.owns(TRASH + record) else None
    return decode_trashed(value) if value else None


@shard_method
def get_trashed(shard: Shard, call: GetTrashed) -> Found:
    _admit(shard, call.generation)
    trashed = _find(shard, call.record)
    if trashed is None or trashed.head is None:
        raise refusal(Code.NO_SUCH_KEY, "it is no longer in the trash")
    return shard.whole(call.record[-4:], trashed.head, trashed.path)


@shard_method
def mark_restored(shard: Shard, call: MarkRestored) -> None:
    _admit(shard, call.generation)
    if trashed := _find(shard, call.record):
        trashed.restored = True
        shard.put(TRASH + call.record, encode(trashed))


@shard_method
def erase_trash(shard: Shard, call: EraseTrash) -> tuple[Erased, bytes | None]:
    _admit(shard, call.generation)
    erased, left = Erased(), call.limit
    found = shard.stored.scan(call.start or TRASH, past(TRASH), _SEARCHED_ROWS)
    for record, value in found:
        if not left or shard.spent:
            return erased, record
        if _is_within(_decode_brief(value).path, call.path) and shard.owns(record):
            trashed = decode_trashed(value)
            trash.erase(shard, record, trashed)
            left -= 1
            if (head := trashed.head) and not trashed.restored:
                erased.files += not head.link
                erased.bytes += head.size
                chunks = trashed.garbage.chunks if trashed.garbage else []
                born = min([head.born, *(part.born for part in chunks)])
                erased.held_files += born < shard.snapshot_up_to(trashed.last_snapshot)
    return erased, found[-1][0] + b"\0" if len(found) == _SEARCHED_ROWS else None


@shard_method
def expire_trash(shard: Shard, call: ExpireTrash) -> float:
    if shard.is_still:
        return 1
    keep_seconds = min(shard.settings.trash_seconds, call.most_seconds)
    start = TRASH
    for _ in range(call.limit):
        rows = shard.stored.scan(start, past(TRASH), 1)
        if not rows:
            return 1
        ((record, value),) = rows
        start = record + b"\0"
        if not shard.owns(record):
            shard.delete(record)
            continue
        trashed = decode_trashed(value)
        due_seconds = (trashed.time_ns - shard.stored.time_ns) / 1e9 + keep_seconds
        if keep_seconds and due_seconds > 0:
            return due_seconds
        trash.erase(shard, record, trashed, waited=keep_seconds < shard.settings.trash_seconds)
        if shard.spent:
            break
    return 0
