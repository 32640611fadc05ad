"""Sizes and times that a client chooses. Clients with different ones work together."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    chunk_bytes: int = 4 << 20
    inline_bytes: int = 128 << 10  # A file up to this commits with its head.
    patch_bytes: int = 128 << 10  # Writes to an open file that end below this commit with its head.
    parallel_chunks: int = 4  # For one stream.
    total_chunks: int = 12  # Being written, and again being read ahead, by all streams together.
    open_bytes: int = 16 << 20  # Of small files and small writes, in the memory of all open files together.
    shards: int = 16  # Of a new bucket.
    page_runs: int = 256
    compact_runs: int = 128  # In one chunk's worth of a file.
    batch_records: int = 256  # In one step of a move, a sweep or a collection.
    large_folder_keys: int = 32  # A folder with this many is renamed without moving them.
    verdict_bytes: int = 48 << 10  # What a move may carry in its own record.
    stall_seconds: float = 4.0  # A move that is silent for this long may be aborted.
    fence_seconds: float = 120.0  # How long a call waits for other clients' moves.
    lock_seconds: float = 20.0  # A lock that is not renewed for this long may be broken.
    fold_entries: int = 10_000  # Further back than this in a shard, a mirror's backlog keeps one entry for each key.
    backlog_entries: int = 1_000_000  # The most that wait in a shard for a consumer of every change,
    backlog_seconds: int = 3 * 86400  # and for how long.
