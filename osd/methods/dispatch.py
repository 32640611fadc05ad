"""How a method is written: a plain function of an object and a call, run on the primary.

It sees every earlier method's effects, and its own. Its puts and deletes commit together on every member, or, if it
raises `MethodError`, not at all. Nothing else runs on the OSD meanwhile, so it must be short.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol, get_type_hints

import msgspec

from crushstore.client import Client
from crushstore.placement.cluster_map import Settings
from crushstore.wire.call import Call
from osd.store.address import CHORE_KEY as CHORE_KEY


class StoredObject(Protocol):
    """An ordered map of records. It exists while it has one. Keys that start with 0xff are reserved."""

    name: str
    client: int  # Who is calling.
    put_bytes: int  # How much this call has put. Past `MAX_CALL_BYTES` it is refused.

    def get(self, key: bytes) -> bytes | None: ...

    def read(self, key: bytes, offset: int, length: int) -> bytes | None:
        """Return part of a value, cut short at its end. Of a large value, only that part is read and checked."""

    def size(self, key: bytes) -> int | None: ...

    def scan(self, start: bytes, end: bytes, limit: int, *, reverse: bool = False) -> list[tuple[bytes, bytes]]:
        """Return up to `limit` records with `start <= key < end`, from the front or from the back."""

    def sizes(self, start: bytes, end: bytes, limit: int, *, reverse: bool = False) -> list[tuple[bytes, int]]:
        """Like `scan`, but with each value's size, which costs no read of the value."""

    def put(self, key: bytes, value: bytes | memoryview) -> None: ...

    def delete(self, key: bytes) -> None: ...

    @property
    def settings(self) -> Settings: ...

    @property
    def features(self) -> tuple[str, ...]:
        """Those that the map lists. A new stored form is written only if its feature is among them."""

    @property
    def loss_epoch(self) -> int:
        """When the loss of its PG was last accepted, or 0. A record from before then may be out of date."""

    @property
    def epoch(self) -> int:
        """Of the primary's map."""

    @property
    def time_ns(self) -> int:
        """The primary's wall clock."""

    @property
    def serving_seconds(self) -> float:
        """How long the PG has served in this term, by a monotonic clock. Every lease and delay counts in these."""

    @property
    def memory(self) -> dict[Any, Any]:
        """This object's notes on the primary. Empty at the start of each term, and never rolled back."""


class ChoreReport(msgspec.Struct):
    again_seconds: float
    gauges: dict[str, float] = {}  # Summed over all objects, for `status` and metrics.


Handler = Callable[[StoredObject, Any], Any]
Chore = Callable[[Client, str], Awaitable[ChoreReport]]

METHODS: dict[str, tuple[type[Call[Any]], msgspec.msgpack.Decoder[Any], Handler]] = {}
CHORES: dict[bytes, Chore] = {}
NARROW_READS: dict[str, tuple[bytes, ...]] = {}
# Given an object's name and a key, what to leave in place of a discarded record whose absence would show older data.
STAND_INS: list[Callable[[str, bytes], bytes | None]] = []


def method[Registered: Handler](handler: Registered) -> Registered:
    """Register `def put_head(shard: StoredObject, call: PutHead) -> Head` as the method that `PutHead` calls."""
    call_type = get_type_hints(handler)["call"]
    if call_type.__name__ in METHODS:
        raise TypeError(f"two methods are named {call_type.__name__}")
    METHODS[call_type.__name__] = call_type, msgspec.msgpack.Decoder(call_type), handler
    return handler


def narrow[Read: Callable[..., Any]](*remembered: bytes) -> Callable[[Read], Read]:
    """Mark a read that need not wait for changes to other records than those that it reads.

    What it takes from `memory` must follow from the records whose keys start with one of `remembered`.
    """

    def register(handler: Read) -> Read:
        NARROW_READS[get_type_hints(handler)["call"].__name__] = remembered
        return handler

    return register


def chore(kind: bytes) -> Callable[[Chore], Chore]:
    """Register background work for objects whose `CHORE_KEY` record has the value `kind`.

    The primary's process runs it, as an ordinary client, with the object's name: about a second after the record is
    put or a term starts, then as its report asks, until a method deletes the record. A run may be cancelled at any
    await, and may overlap a run on an old primary.
    """

    def register(work: Chore) -> Chore:
        CHORES[kind] = work
        return work

    return register
