"""Deleting the entries that neither the log nor a consumer needs, and bounding what waits for a consumer."""

import hashlib

from crushstore.admin.consumers import CONSUMERS, CountDropped, list_consumers
from crushstore.namespace.model.feed import Entry
from crushstore.namespace.routing.route import Route
from crushstore.wire.call import Call
from osd.methods.shard.feed.reading import decode_entry, rows_after
from osd.methods.shard.kinds import FEED, LATEST
from osd.methods.shard.state import Shard, past, shard_method

_NOBODY = 1 << 63


class TrimFeed(Call[tuple[int | None, list[int]]]):
    """Returns where to go on, and the sequences of the entries that went although a consumer wanted them."""

    effect = "free"
    background = True
    # It holds only for what the shard had when these were worked out, since a consumer may have come since.
    generation: int
    all_after: int  # Some consumer wants every entry after this,
    latest_after: int  # and some the latest for each key.
    backlog_seconds: int
    backlog_entries: int
    fold_entries: int
    start: int
    limit: int


def _latest_record(record: bytes, entry: Entry) -> bytes:
    return LATEST + hashlib.sha256(entry.stored or entry.key.encode()).digest()[:16] + record[-4:]


def _delete(shard: Shard, record: bytes, value: bytes | None) -> None:
    shard.delete(record)
    shard.count_record(record, value, -1)


def _is_wanted(shard: Shard, call: TrimFeed, entry: Entry) -> bool:
    """Whether this entry and all later ones stay as they are."""
    age_ns, distance = shard.stored.time_ns - entry.time_ns, shard.ledger.sequence - entry.sequence
    is_in_bound = age_ns < call.backlog_seconds * 10**9 and distance < call.backlog_entries
    return (
        0 < shard.settings.log_seconds * 10**9 > age_ns
        or (entry.sequence > call.all_after and is_in_bound)
        or (entry.sequence > call.latest_after and distance < call.fold_entries)
    )


def _fold(shard: Shard, record: bytes, entry: Entry) -> int | None:
    """Let the entry stand for its key's last one. Returns that one's sequence, if it went."""
    latest = _latest_record(record, entry)
    before = shard.stored.get(latest)
    if entry.whole or (before and before >= record[1:9]):
        return None
    shard.put(latest, record[1:9])
    if not before or not (value := shard.stored.get(older := FEED + before + record[-4:])):
        return None
    _delete(shard, older, value)
    return int.from_bytes(before)


@shard_method
def trim_feed(shard: Shard, call: TrimFeed) -> tuple[int | None, list[int]]:
    if shard.is_still or call.generation != shard.generation:
        return None, []
    folded, gone = shard.stored.memory.get(LATEST, 0), []
    has_folded = bool(shard.stored.sizes(LATEST, past(LATEST), 1))
    rows = rows_after(shard, call.start, call.limit)
    rest = int.from_bytes(rows[-1][0][1:9]) if len(rows) == call.limit else None
    for record, value in rows:
        entry = decode_entry(value)
        if not shard.owns(record):
            continue
        if _is_wanted(shard, call, entry):
            rest = None
            break
        if entry.sequence <= call.latest_after:
            _delete(shard, record, value)
            gone.append(entry.sequence)
            if has_folded and shard.stored.get(latest := _latest_record(record, entry)) == record[1:9]:
                shard.delete(latest)
        elif entry.sequence <= folded:
            rest = folded
            break
        else:
            gone += filter(None, [_fold(shard, record, entry)])
            shard.stored.memory[LATEST] = entry.sequence
    return rest, [sequence for sequence in gone if sequence > call.all_after]


async def trim(route: Route, shard: str, low: int) -> None:
    client, tuning, info = route.client, route.session.tuning, route.info
    consumers = await list_consumers(client, info.id) if info.settings.consumers else []
    cursors = {consumer.name: consumer.progress.cursor.at(low) for consumer in consumers}
    all_after, latest_after = (
        min((cursors[consumer.name] for consumer in consumers if consumer.every_change == every), default=_NOBODY)
        for every in (True, False)
    )
    bounds = tuning.backlog_seconds, tuning.backlog_entries, tuning.fold_entries
    start: int | None = 0
    while start is not None:
        call = TrimFeed(info.generation, all_after, latest_after, *bounds, start, tuning.batch_records)
        start, dropped = await client.call(shard, call)
        if dropped:
            names = [consumer.name for consumer in consumers if consumer.every_change]
            counts = {name: sum(sequence > cursors[name] for sequence in dropped) for name in names}
            await client.call(CONSUMERS, CountDropped(info.id, counts))
