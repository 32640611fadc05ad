"""One shard's part of a listing. Its cost follows the rows that it returns, whatever else the shard holds."""

from crushstore.namespace.calls.listing import HINTED, HasKeys, ListShard, ShardPage
from crushstore.namespace.model.names import version_position
from crushstore.namespace.model.paths import BENEATH, PAST
from osd.methods.shard.kinds import HEAD, HINT, UPLOAD, VERSION, decode_head
from osd.methods.shard.slot import Slot
from osd.methods.shard.state import Shard, narrow_read, overlaps, shard_method

_FIRST_ROWS = 8
_SCAN_ROWS = 128
_PAGE_BYTES = 1 << 20
_STRAY_ROWS = 4096

_Rows = list[tuple[bytes, bytes]]


def _folded(rows: _Rows, kind: bytes, delimiter: bytes, skip: int) -> _Rows:
    """Replace the rows under each common prefix by one for the prefix."""
    folded: _Rows = []
    for position, value in rows:
        at = position.find(delimiter, skip, None if kind in (HEAD, HINT) else position.index(0))
        if at < 0:
            folded.append((position, value))
        elif not folded or folded[-1] != (position[: at + len(delimiter)], b""):
            folded.append((position[: at + len(delimiter)], b""))
    return folded


def _walk(
    shard: Shard, kind: bytes, call: ListShard, start: bytes, folded: dict[bytes, bytes] | None = None
) -> tuple[_Rows, bytes | None]:
    """Return records from `start`, with each common prefix as one, and the position before which all are reported.

    `folded` gets some of the records that were folded, among them any that is named as its common prefix.
    """
    rows: _Rows = []
    start, end = kind + start, kind + (call.end or call.prefix + PAST)
    delimiter, skip, strays = call.delimiter, len(kind + call.prefix), shard.state.strays
    batch = _FIRST_ROWS if delimiter else _SCAN_ROWS
    page_bytes = seen = 0
    while len(rows) < call.limit and page_bytes < _PAGE_BYTES and seen < call.limit + _STRAY_ROWS:
        batch = min(batch, call.limit - len(rows))
        found = shard.scan(start, end, batch)
        if not found:
            return rows, None
        kept = [row for row in found if shard.holds(row[0])] if strays else found
        if call.snapshot:
            kept = [row for row in kept if row[1]]
        seen += len(found) - len(kept)
        start = found[-1][0] + b"\0"
        if delimiter and [record for record, _ in kept if record.find(delimiter, skip) >= 0]:
            if folded is not None:
                folded.update(kept)
            kept = _folded(kept, kind, delimiter, skip)
            if not kept[-1][1]:
                start = max(start, kept[-1][0] + PAST)
        rows += kept
        page_bytes += sum([len(record) + len(value) for record, value in kept])
        if len(found) < batch:
            return rows, None
        # Read ahead among files, and hardly at all among large folders, whose contents are skipped.
        if not kept or kept[-1][1]:
            batch = min(_SCAN_ROWS, 16 * batch)
        else:
            batch = min(_SCAN_ROWS, 2 * batch) if len(kept) == batch > 1 else len(kept)
    return rows, start[1:]


def _versions(shard: Shard, call: ListShard, start: bytes) -> tuple[_Rows, bytes | None]:
    """Current heads and older versions as one series. Each value starts with whether it is the key's latest."""
    heads, heads_rest = _walk(shard, HEAD, call, start.partition(b"\0")[0])
    older, older_rest = _walk(shard, VERSION, call, start)
    rows = {}
    for record, value in heads:
        position = record[1:]
        if value:
            position, value = version_position(position, decode_head(value).sequence), b"\1" + value
        rows[position] = value
    for record, value in older:
        position = record[1:]
        if value:
            head = decode_head(value)
            latest = head.delete_marker and not Slot(shard, position[:-9]).newer(head.sequence)
            value = bytes([latest]) + value
        rows[position] = value
    if heads_rest and heads_rest.endswith(b"\0"):
        heads_rest = heads_rest[:-1] + b"\1"
    rest = min(filter(None, (heads_rest, older_rest)), default=None)
    return sorted(row for row in rows.items() if row[0] >= start and (rest is None or row[0] < rest)), rest


def _entries(shard: Shard, call: ListShard, start: bytes) -> tuple[_Rows, bytes | None]:
    """The files and subfolders of one folder that are placed here. A subfolder comes with its head if it has one."""
    heads: dict[bytes, bytes] = {}
    rows, rest = _walk(shard, HEAD, call, start, heads)
    hints, hints_rest = _walk(shard, HINT, call, max(start, call.prefix + BENEATH * call.prefix.endswith(b"/")))
    if not (heads or hints):
        return rows, rest
    rest = min(filter(None, (rest, hints_rest)), default=None)
    # A deeper key that happens to lie here shows that its folder is alive, but only that folder's entry may say so.
    entries = {HEAD + record[1:]: HINTED for record, _ in hints}
    entries |= {record: value or heads.get(record, b"") for record, value in rows}
    return [
        (record, value)
        for record, value in sorted(entries.items())
        if (rest is None or record[1:] < rest)
        and (value not in (b"", HINTED) or shard.low <= shard.places.of_path(record[1:]) < shard.high)
    ], rest


@narrow_read
@shard_method
def has_keys(shard: Shard, call: HasKeys) -> tuple[bool, int]:
    if shard.fences or call.generation != shard.stamp:
        shard.admit(call.generation, lambda fence: overlaps(fence, call.prefix))
    return bool(shard.scan(HEAD + call.prefix, HEAD + call.prefix + PAST, 1)), shard.state.folder_moves


@narrow_read
@shard_method
def list_shard(shard: Shard, call: ListShard) -> ShardPage:
    shard.admit(call.generation, lambda fence: overlaps(fence, call.prefix))
    start = max(call.start, call.prefix, b"\1")  # Shared heads sort before every key.
    if call.kind == "entries":
        rows, rest = _entries(shard, call, start)
        positions = [row[0][1:] for row in rows]
    elif call.kind == "versions":
        rows, rest = _versions(shard, call, start)
        positions = [row[0] for row in rows]
    else:
        rows, rest = _walk(shard, HEAD if call.kind == "files" else UPLOAD, call, start)
        positions = [row[0][1:] for row in rows]
    return ShardPage(positions, [row[1] for row in rows], rest, shard.state.folder_moves)
