"""An entry in a shard's queue of what nothing refers to."""

import msgspec

from crushstore.namespace.model.records import Record, Usage


class ChunkRange(Record):
    blob: bytes
    first: int
    end: int
    size: int  # At most.


class Entry(Record):
    sequence: int  # Tells its age.
    held: int  # A hold on this id, at `revision` or an earlier one, keeps it waiting.
    revision: int
    chunks: list[ChunkRange]
    reserved: bool = False  # A commit may still take it out of the queue.
    link: int = 0  # In place of chunks: a name that the hard-linked file `held` has lost.

    @property
    def usage(self) -> Usage:
        return Usage(garbage_entries=1, garbage_bytes=sum(chunks.size for chunks in self.chunks))


decode_entry = msgspec.msgpack.Decoder(Entry).decode
