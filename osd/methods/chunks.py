"""Chunks, which never change, and the holds that keep them from being collected."""

from crushstore.namespace.calls.chunks import AreHeld, DeleteChunk, HasChunk, ReadChunk, RenewHolds, WriteChunk
from crushstore.namespace.model.codes import Code, refusal
from crushstore.packing.stubs import Stub
from osd.methods.dispatch import StoredObject, method
from osd.methods.stubs import RAW, delete_content, has_content, read_packed


@method
def write_chunk(chunk: StoredObject, call: WriteChunk) -> None:
    chunk.put(RAW, call.data)


@method
def read_chunk(chunk: StoredObject, call: ReadChunk) -> bytes | Stub:
    data: bytes | Stub | None = chunk.read(RAW, call.offset, call.length)
    if data is None:
        data = read_packed(chunk, call.offset, call.length)
    if data is None or (isinstance(data, bytes) and len(data) != call.length):
        raise refusal(Code.MISSING_CHUNK, f"{chunk.name} is missing: it was lost, or its file was deleted long ago")
    return data


@method
def has_chunk(chunk: StoredObject, call: HasChunk) -> bool:
    return has_content(chunk)


@method
def delete_chunk(chunk: StoredObject, call: DeleteChunk) -> None:
    delete_content(chunk)


def _live_holds(holds: StoredObject) -> dict[int, dict[int, float]]:
    """For each id, when the hold on each revision runs out. They are kept only in memory."""
    now = holds.serving_seconds
    table: dict[int, dict[int, float]] = holds.memory.setdefault("holds", {})
    if now > holds.memory.get("pruned", 0) + 10:
        pruned = {held: {at: end for at, end in ends.items() if end > now} for held, ends in table.items()}
        table = {held: ends for held, ends in pruned.items() if ends}
        holds.memory.update(holds=table, pruned=now)
    return table


@method
def renew_holds(holds: StoredObject, call: RenewHolds) -> None:
    table = _live_holds(holds)
    for held, revision in call.holds:
        table.setdefault(held, {})[revision] = holds.serving_seconds + call.seconds


@method
def are_held(holds: StoredObject, call: AreHeld) -> list[bool]:
    now, table = holds.serving_seconds, _live_holds(holds)
    # A new term has forgotten every hold, so everything counts as held until the holders have had time to renew.
    return [
        now < call.seconds or any(first <= at <= last and end > now for at, end in table.get(held, {}).items())
        for (held, last), first in zip(call.wanted, call.firsts or [0] * len(call.wanted), strict=True)
    ]
