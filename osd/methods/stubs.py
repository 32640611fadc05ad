"""The forms that a chunk's bytes take in its object, and the steps from one to the next.

Fragments are not records of the object. Each is named by its stub, or by a `Loose` record until it has been dropped.
"""

from typing import Literal

import msgspec

from crushstore.client import Client
from crushstore.errors import MethodError, UnavailableError
from crushstore.packing import frames
from crushstore.packing.calls import DropFragment
from crushstore.packing.stubs import (
    OUTDATED,
    BeginPacking,
    ForgetLoose,
    Fragment,
    GetStub,
    IsWanted,
    ReadCopy,
    Stub,
    SwapStub,
    TakeLoose,
)
from crushstore.tasks import gather_all
from osd.methods.dispatch import CHORE_KEY, ChoreReport, StoredObject, chore, method

# The keys are the formats.
RAW = b"1"
STUB = b"2"
_COMPRESSED = b"3"
_LOOSE, _PAST_LOOSE = b"4", b"5"

_CHORE = b"fragments"
_ATTEMPT_SECONDS = 60
_DROP_SECONDS = 10
_MOST_LOOSE = 1000


class Loose(msgspec.Struct, array_like=True):
    fragments: list[Fragment]
    open: bool = False  # They are being written, and a stub may yet name them.


decode_stub = msgspec.msgpack.Decoder(Stub).decode
_decode_loose = msgspec.msgpack.Decoder(Loose).decode
_encode = msgspec.msgpack.Encoder().encode


def load_stub(chunk: StoredObject) -> Stub | None:
    return None if (stored := chunk.get(STUB)) is None else decode_stub(stored)


def _loose_key(attempt: int) -> bytes:
    return _LOOSE + attempt.to_bytes(8)


def _is_open(chunk: StoredObject, attempt: int) -> bool:
    stored = chunk.get(_loose_key(attempt))
    return stored is not None and _decode_loose(stored).open


def _note_loose(chunk: StoredObject, attempt: int, loose: Loose) -> None:
    chunk.put(_loose_key(attempt), _encode(loose))
    chunk.put(CHORE_KEY, _CHORE)


def _forget_loose(chunk: StoredObject, attempt: int) -> None:
    chunk.delete(_loose_key(attempt))
    if not chunk.sizes(_LOOSE, _PAST_LOOSE, 1):
        chunk.delete(CHORE_KEY)


def _discard(chunk: StoredObject, *keys: bytes) -> None:
    for key in keys:
        if chunk.size(key) is not None:
            chunk.delete(key)


def has_content(chunk: StoredObject) -> bool:
    return chunk.size(RAW) is not None or ((stub := load_stub(chunk)) is not None and not stub.lost)


def read_packed(chunk: StoredObject, offset: int, length: int) -> bytes | Stub | None:
    """A range of a chunk that has no raw bytes, or its stub if the caller must read fragments. None if it is gone."""
    stub = load_stub(chunk)
    if stub is None or offset + length > stub.size:
        return None
    if stub.fragments:
        return stub if length else b""
    start, end = frames.packed_range(stub, offset, offset + length)
    packed = chunk.read(_COMPRESSED, start, end - start)
    return None if packed is None else frames.expand(stub, packed, offset, offset + length)


def delete_content(chunk: StoredObject) -> None:
    if (stub := load_stub(chunk)) is not None:
        _discard(chunk, STUB, _COMPRESSED)
        if stub.fragments:
            _note_loose(chunk, 0, Loose(list(stub.fragments)))
    _discard(chunk, RAW)


def _expect(chunk: StoredObject, stub: Stub | None) -> None:
    if load_stub(chunk) != stub or (stub is None and chunk.size(RAW) is None):
        raise MethodError(OUTDATED, f"{chunk.name} was deleted or packed meanwhile")


@method
def get_stub(chunk: StoredObject, call: GetStub) -> Stub | None:
    return load_stub(chunk)


@method
def read_copy(chunk: StoredObject, call: ReadCopy) -> bytes:
    _expect(chunk, call.stub)
    if (data := chunk.get(_COMPRESSED if call.stub and call.stub.frames else RAW)) is None:
        raise MethodError(OUTDATED, f"{chunk.name} has lost its bytes")
    return data


@method
def begin_packing(chunk: StoredObject, call: BeginPacking) -> None:
    _note_loose(chunk, call.attempt, Loose([Fragment(osd, call.attempt) for osd in call.osds], open=True))
    chunk.memory[call.attempt] = chunk.serving_seconds + _ATTEMPT_SECONDS


def _check_swap(chunk: StoredObject, call: SwapStub) -> None:
    if chunk.epoch != call.epoch:
        raise MethodError(OUTDATED, "the map has changed")
    if any(each.attempt == call.attempt for each in call.new.fragments) and not _is_open(chunk, call.attempt):
        raise MethodError(OUTDATED, "its fragments may have been dropped")
    _expect(chunk, call.old)


@method
def swap_stub(chunk: StoredObject, call: SwapStub) -> None:
    _check_swap(chunk, call)
    new = call.new
    if new.fragments or new.lost or call.copy is not None:
        _discard(chunk, RAW, _COMPRESSED)
    chunk.put(STUB, _encode(new))
    if call.copy is not None:
        chunk.put(_COMPRESSED if new.frames else RAW, call.copy)
    chunk.memory.pop(call.attempt, None)
    if replaced := [each for each in (call.old.fragments if call.old else ()) if each not in new.fragments]:
        _note_loose(chunk, call.attempt, Loose(replaced))
    elif new.fragments:
        _forget_loose(chunk, call.attempt)


@method
def take_loose(chunk: StoredObject, call: TakeLoose) -> dict[int, list[Fragment]]:
    taken = {}
    chunk.memory.pop(call.ending, None)
    for key, stored in chunk.scan(_LOOSE, _PAST_LOOSE, _MOST_LOOSE):
        attempt, loose = int.from_bytes(key[1:]), _decode_loose(stored)
        if loose.open:
            # A new term has forgotten the attempts of the last, whose packer has stopped.
            if chunk.memory.get(attempt, -1) > chunk.serving_seconds:
                continue
            chunk.memory.pop(attempt, None)
            chunk.put(key, _encode(Loose(loose.fragments)))
        taken[attempt] = loose.fragments
    return taken


@method
def forget_loose(chunk: StoredObject, call: ForgetLoose) -> None:
    for attempt in call.attempts:
        if chunk.size(_loose_key(attempt)) is not None and not _is_open(chunk, attempt):
            _forget_loose(chunk, attempt)


@method
def is_wanted(chunk: StoredObject, call: IsWanted) -> Literal["yes", "no", "undecided"]:
    stub, asked = load_stub(chunk), call.fragment
    if stub is not None and any((each.osd, each.attempt) == (asked.osd, asked.attempt) for each in stub.fragments):
        return "yes"
    return "undecided" if _is_open(chunk, asked.attempt) else "no"


async def drop_loose(client: Client, name: str, loose: dict[int, list[Fragment]]) -> None:
    """An OSD that is down is passed over: it asks about each of its fragments when it is back."""

    async def drop(fragment: Fragment) -> None:
        try:
            await client.ask_osd(fragment.osd, DropFragment(name, fragment.attempt), seconds=_DROP_SECONDS)
        except UnavailableError:
            if (osd := client.map.osds.get(fragment.osd)) is not None and osd.up:
                raise

    await gather_all(drop(fragment) for fragments in loose.values() for fragment in fragments)
    await client.call(name, ForgetLoose(list(loose)))


@chore(_CHORE)
async def collect_fragments(client: Client, name: str) -> ChoreReport:
    if loose := await client.call(name, TakeLoose()):
        await drop_loose(client, name, loose)
    return ChoreReport(again_seconds=1)
