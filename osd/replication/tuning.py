"""The protocol's sizes and times. The simulator makes them tiny, so that rare paths become likely."""

from dataclasses import dataclass

from crushstore.wire.call import MAX_DATABASE_VALUE_BYTES, MAX_DENSE_VALUE_BYTES


@dataclass(frozen=True)
class Tuning:
    dense_bytes: int = MAX_DENSE_VALUE_BYTES
    file_bytes: int = MAX_DATABASE_VALUE_BYTES
    log_records: int = 384  # A PG's log names at least this many, and at most twice that besides the unsettled ones.
    journal_entries: int = 40_000
    held_bytes: int = 32 << 20  # Writes and replies that wait for other members.
    queued_bytes: int = 48 << 20  # Requests that wait to run.
    # While syncs average less than this, waiting for one costs less than handing it to a thread.
    quick_sync_seconds: float = 0.002
    page_records: int = 1000
    patch_bytes: int = 4 << 20
    fills: int = 3  # Newcomers that one OSD feeds at a time, and chunks that it packs or heals.
    frame_bytes: int = 64 << 10  # A chunk is compressed in pieces of this size.
    least_packed_bytes: int = 32 << 10  # A smaller chunk stays copies, which each OSD compresses like a small file.
    # While clients are busy, background work rests this many times as long as each of its steps took.
    rest_factor: float = 2.5
    # And this long for each record that it copied. Small ones cost only CPU, which all of an OSD's fills share.
    record_rest_seconds: float = 0.0002
