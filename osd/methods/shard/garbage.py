"""A shard's queue of chunks that nothing refers to. Only a commit adds to it: no scan decides to delete."""

from collections.abc import Iterable

from msgspec.structs import replace

from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.file.blob_ids import first_revision
from crushstore.namespace.model.garbage import ChunkRange, Entry, decode_entry
from crushstore.namespace.model.records import Run
from crushstore.namespace.routing.holds import blob_hold
from osd.methods.shard.kinds import GARBAGE, WAITING, waiting_usage
from osd.methods.shard.state import Shard, encode

ANY_REVISION = 1 << 62
_ENTRY_RANGES = 256
_MIXED_BYTES = 256 << 10


def get_entry(shard: Shard, record: bytes) -> Entry | None:
    value = shard.stored.get(record)
    return decode_entry(value) if value else None


def put_entry(shard: Shard, record: bytes, entry: Entry, old: Entry | None = None) -> None:
    if old:
        shard.add_usage(old.usage, -1)
    shard.put(record, encode(entry))
    shard.add_usage(entry.usage, 1)
    shard.wake_chore()


def remove_entry(shard: Shard, record: bytes, entry: Entry) -> None:
    shard.delete(record)
    shard.add_usage(entry.usage, -1)


def entries_for(shard: Shard, chunks: list[ChunkRange], held: int, revision: int) -> list[Entry]:
    """A reader keeps a whole entry waiting, so chunks of different ages share one only while they are small."""
    entries: list[Entry] = []
    size = last = 0
    for part in sorted(chunks, key=lambda part: first_revision(part.blob, held)):
        size, first = size + part.size, first_revision(part.blob, held)
        if not entries or len(entries[-1].chunks) == _ENTRY_RANGES or (first != last and size > _MIXED_BYTES):
            entries.append(Entry(shard.next_sequence(), held, revision, []))
            size = part.size
        entries[-1].chunks.append(part)
        last = first
    return entries


def queue(shard: Shard, suffix: bytes, entry: Entry, last_snapshot: int, *, waited: bool = False) -> None:
    """Queue chunks that no head has named since `last_snapshot`. Those that a snapshot sees wait for it to go."""
    keeper = shard.snapshot_up_to(last_snapshot)
    if seen := [chunks for chunks in entry.chunks if chunks.born < keeper]:
        waiting = replace(entry, chunks=seen)
        shard.put(WAITING + keeper.to_bytes(4) + shard.next_sequence().to_bytes(8) + suffix, encode(waiting))
        shard.add_usage(waiting_usage(waiting), 1)
        shard.wake_chore()
    if unseen := [chunks for chunks in entry.chunks if chunks.born >= keeper]:
        entry = replace(entry, chunks=unseen, sequence=entry.sequence if waited else shard.next_sequence())
        put_entry(shard, GARBAGE + entry.sequence.to_bytes(8) + suffix, entry)


def queue_link(shard: Shard, suffix: bytes, file_id: int, link: int) -> None:
    entry = Entry(shard.next_sequence(), file_id, 0, [], link=link)
    put_entry(shard, GARBAGE + entry.sequence.to_bytes(8) + suffix, entry)


def queue_uncommitted(shard: Shard, suffix: bytes, name: bytes, chunks: list[ChunkRange], *, reserved: bool) -> None:
    """`name` is the id of a blob, or of a copy's claims."""
    record = GARBAGE + name + suffix
    entry = Entry(shard.next_sequence(), blob_hold(name), 0, chunks, reserved)
    put_entry(shard, record, entry, get_entry(shard, record))


def is_uncommitted(record: bytes) -> bool:
    """Any other entry is named by its sequence, which is shorter than an id."""
    return len(record) > len(GARBAGE) + 8 + 4


def reservation(shard: Shard, suffix: bytes, name: bytes) -> Entry:
    entry = get_entry(shard, GARBAGE + name + suffix)
    if entry is None or not entry.reserved:
        message = "the write was silent for so long that its data was collected. Write again"
        raise refusal(Code.UPLOAD_EXPIRED, message, name)
    return entry


def take_reservation(shard: Shard, suffix: bytes, name: bytes) -> None:
    remove_entry(shard, GARBAGE + name + suffix, reservation(shard, suffix, name))


def consume(shard: Shard, suffix: bytes, runs: Iterable[Run]) -> None:
    """Take new runs' reservations out of the queue. One that the collector has seized can never be committed."""
    for name in dict.fromkeys(run.reservation for run in runs):
        take_reservation(shard, suffix, name)
