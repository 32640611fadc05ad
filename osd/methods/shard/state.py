"""A shard as its methods see it: its bucket, its range of places, its fences and its counts."""

import copy
from bisect import bisect_right
from collections.abc import Callable, Container, Iterator
from typing import Any, Literal, cast, get_type_hints

import msgspec

from crushstore.errors import BAD_CALL, DAMAGED, MethodError
from crushstore.namespace.calls.files import ShardCall
from crushstore.namespace.calls.moves import Fence, MoveId
from crushstore.namespace.model.bucket_records import FORMAT, BucketInfo
from crushstore.namespace.model.codes import Code, Signal, refusal
from crushstore.namespace.model.objects import shard_end
from crushstore.namespace.model.places import Places, stamp_of
from crushstore.namespace.model.records import Found, Head, Record, Usage
from crushstore.wire.call import MAX_CALL_BYTES
from osd.methods.dispatch import CHORE_KEY, StoredObject, method, narrow
from osd.methods.shard.kinds import (
    BODY,
    FEED,
    FEED_BYTES,
    FENCE,
    HEAD_BYTES,
    KINDS,
    LEDGER,
    STATE,
    head_usage,
    place_of_record,
)
from osd.methods.shard.kinds import encode as encode
from osd.methods.shard.memory.hints import Hints
from osd.methods.shard.memory.load import Load
from osd.methods.shard.memory.watch import Watch
from osd.methods.shard.past import Past

CHORE = b"shard"
RESTING_CHORE = b"resting shard"  # The same chore, with nothing to do for a long while.

UNSAVED_PUTS = 256
SPREAD_BYTES = 64 << 20  # From this size on, a shard is split if that spreads small files more evenly.
_WATCH_RECORDS = 200_000


class State(Record):
    format: int
    info: BucketInfo
    low: int
    # "pending" until the move that makes it commits, and "void" if that aborts. "removed" waits for its garbage.
    phase: Literal["pending", "serving", "removed", "void"]
    folder_moves: int = 0  # The exclusive or of the numbers of all that have finished here.
    strays: bool = False  # It still has records outside its range.
    long_keys: bool = False  # It has had a key that an exchange of prefixes could make too long.


class Ledger(Record):
    sequence: int = 0  # The last number given to a version, a body or a garbage entry.
    usage: Usage = msgspec.field(default_factory=Usage)


def past(prefix: bytes) -> bytes:
    """The first record key after all that start with `prefix`, whatever bytes follow it."""
    prefix = prefix.rstrip(b"\xff")
    return prefix[:-1] + bytes([prefix[-1] + 1])


def fence_record(move: MoveId) -> bytes:
    return FENCE + move.number.to_bytes(8)


def body_record(number: int, suffix: bytes) -> bytes:
    return BODY + number.to_bytes(8) + suffix


def bodies_of(head: Head) -> list[int]:
    return [head.body, *(page.body for page in head.pages)] if head.body else [page.body for page in head.pages]


def covers(fence: Fence, key: bytes) -> bool:
    return fence.whole or key in fence.keys or key.startswith(tuple(fence.prefixes))


def overlaps(fence: Fence, prefix: bytes) -> bool:
    return covers(fence, prefix) or any(name.startswith(prefix) for name in (*fence.keys, *fence.prefixes))


class Shard:
    """Lives in the object's memory between calls. It is thrown away if a method fails after changing anything."""

    def __init__(self, stored: StoredObject, state: State) -> None:
        if state.format != FORMAT:
            raise MethodError(DAMAGED, f"{stored.name} has format {state.format}, and this release reads {FORMAT}")
        self.stored = stored
        self.changed = False
        self.ledger_changed = False
        self.ceiling = -1  # This shard's part of the quota. A client sets it when asked.
        self.mark = ""  # Of the latest count of the bucket.
        self.counted_until = 0.0
        self.watch: Watch | None = None
        self.split_floor = 0
        self.chore_is_awake = False  # As far as is known.
        self.feed_is_tended = False  # The chore is known to be there, if perhaps resting.
        self.hints: Hints = stored.memory.setdefault(Hints, Hints())
        self.load: Load = stored.memory.setdefault(Load, Load())
        self._take(state)
        self.fences = [msgspec.msgpack.decode(value, type=Fence) for _, value in self.records(FENCE)]
        saved = stored.get(LEDGER)
        self.ledger = msgspec.msgpack.decode(saved, type=Ledger) if saved else Ledger()
        self.usage = self.ledger.usage
        # A put of a new small file does not save the ledger: its body, numbered past the ledger, says it all.
        for _, size in stored.sizes(FEED + (self.ledger.sequence + 1).to_bytes(8), past(FEED), UNSAVED_PUTS):
            self.usage.shard_bytes += FEED_BYTES + size
        for record, size in stored.sizes(BODY + (self.ledger.sequence + 1).to_bytes(8), past(BODY), UNSAVED_PUTS):
            self.ledger.sequence = int.from_bytes(record[1:9])
            self.usage.files += 1
            self.usage.bytes += size
            self.usage.shard_bytes += HEAD_BYTES + size

    def _take(self, state: State) -> None:
        self.state = state
        self.settings = state.info.settings
        self.feeds = self.settings.feeds and state.phase == "serving"
        self.generation = state.info.generation if state.phase == "serving" else -1
        self.stamp = stamp_of(state.info, state.low) if state.phase == "serving" else -1
        self.places = Places(state.info)
        self.paths = self.places.paths
        self.by_folder = state.info.by_folder
        self.low = state.low
        self.high = state.low if state.phase == "void" else shard_end(state.info, state.low)
        self.snapshots = [snapshot.number for snapshot in state.info.snapshots]
        self.snapshots_taken = state.info.snapshots_taken
        self.latest_snapshot = self.snapshot_up_to(self.snapshots_taken)

    def snapshot_up_to(self, number: int) -> int:
        """The newest snapshot that is no newer than `number`, or 0."""
        index = bisect_right(self.snapshots, number)
        return self.snapshots[index - 1] if index else 0

    def require_snapshot(self, number: int, generation: int) -> None:
        if self.snapshot_up_to(number) != number:
            self.admit(generation)
            raise refusal(Code.NO_SUCH_SNAPSHOT, f"this snapshot of {self.state.info.name} was removed")

    def as_of(self, number: int, generation: int) -> Shard:
        """The shard as a snapshot sees it, for one read."""
        self.require_snapshot(number, generation)
        view, info = copy.copy(self), self.state.info
        view.stored = cast(StoredObject, Past(self.stored, number))
        snapshot = info.snapshots[bisect_right(self.snapshots, number) - 1]
        if snapshot.prefixes != info.prefixes:
            view.places = Places(info.as_of(snapshot))
            view.paths = view.places.paths
        return view

    def save_state(self, state: State) -> None:
        self.put(STATE, encode(state))
        self._take(state)

    def put(self, record: bytes, value: bytes | memoryview) -> None:
        self.changed = True
        self.stored.put(record, value)
        if self.watch:
            self._note(self.watch, record)

    def delete(self, record: bytes) -> None:
        self.changed = True
        self.stored.delete(record)
        if self.watch:
            self._note(self.watch, record)

    def _note(self, watch: Watch, record: bytes) -> None:
        if (place_of_record(self.places, record) or 0) >= watch.low:
            watch.changed.append(record)
            if len(watch.changed) > _WATCH_RECORDS:
                self.watch = None

    def records(self, prefix: bytes, batch: int = 256) -> Iterator[tuple[bytes, bytes]]:
        start, end = prefix, past(prefix)
        while True:
            rows = self.stored.scan(start, end, batch)
            yield from rows
            if len(rows) < batch:
                return
            start = rows[-1][0] + b"\0"

    def owns(self, record: bytes) -> bool:
        """After a split, the records that were handed over linger for a while. They mean nothing here."""
        if not self.state.strays:
            return True
        hashed = place_of_record(self.places, record)
        return hashed is None or self.low <= hashed < self.high

    def as_stored(self, record: bytes) -> bytes:
        """The name of a record that is known by its user's path."""
        return record[:1] + self.paths.stored(record[1:]) if self.places.renamed else record

    def holds(self, record: bytes) -> bool:
        """`owns`, for a record that came from `scan`."""
        return not self.state.strays or self.owns(self.as_stored(record))

    def scan(self, start: bytes, end: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        """Records of one kind that is named by key, as if they were named by users' paths."""
        if not self.places.renamed:
            return self.stored.scan(start, end, limit)
        kind, rows = start[:1], list[tuple[bytes, bytes]]()
        for low, high, seen, skip in self.paths.spans(start[1:], end[1:]):
            found = self.stored.scan(kind + low, kind + high, limit - len(rows))
            rows += [(kind + seen + record[1 + skip :], value) for record, value in found]
            if len(rows) == limit:
                break
        return rows

    def suspect(self, folder: bytes) -> None:
        """The folder has lost an entry. If that was its last, the chore drops its hint."""
        if folder and self.state.info.has_hints:
            if not self.hints.suspects:
                self.wake_chore()
            self.hints.suspects.mark(self.stored, folder)

    def next_sequence(self) -> int:
        self.changed = self.ledger_changed = True
        self.ledger.sequence += 1
        return self.ledger.sequence

    def store(self, suffix: bytes, value: bytes | memoryview) -> int:
        number = self.next_sequence()
        self.put(body_record(number, suffix), value)
        return number

    def body(self, suffix: bytes, number: int, path: bytes) -> bytes:
        value = self.stored.get(body_record(number, suffix))
        if value is None:
            name = f"{self.state.info.name}/{path.decode()}"
            raise MethodError(DAMAGED, f"a record of {name} is missing from its shard. Run: crushstore scrub")
        return value

    def whole(self, suffix: bytes, head: Head, path: bytes) -> Found:
        body = self.body(suffix, head.body, path) if head.body else b""
        if head.pages:
            return Found(head, body, {page.body: self.body(suffix, page.body, path) for page in head.pages})
        return Found(head, body)

    def with_own_bodies(self, suffix: bytes, head: Head, shared: Container[int] | None = None) -> Head:
        """The same head, with copies of its body and pages, or of those among them that are `shared`."""

        def own(number: int) -> int:
            if not number or (shared is not None and number not in shared):
                return number
            # One that scrub discarded as lost stays lost, and must not keep its file from changing.
            value = self.stored.get(body_record(number, suffix))
            return self.next_sequence() if value is None else self.store(suffix, value)

        pages = tuple(msgspec.structs.replace(page, body=own(page.body)) for page in head.pages)
        return msgspec.structs.replace(head, body=own(head.body), pages=pages)

    def delete_bodies(self, suffix: bytes, head: Head, shared: Container[int] = ()) -> None:
        for number in bodies_of(head):
            if number not in shared:
                self.delete(body_record(number, suffix))

    def count(self, head: Head, sign: int) -> None:
        self.changed = self.ledger_changed = True
        usage, change = self.usage, head_usage(head)
        usage.files += sign * change.files
        usage.bytes += sign * change.bytes
        usage.shard_bytes += sign * change.shard_bytes

    def add_usage(self, change: Usage, sign: int) -> None:
        self.changed = self.ledger_changed = True
        usage = self.usage
        for name, amount in zip(Usage.__struct_fields__, msgspec.structs.astuple(change), strict=True):
            if amount:
                setattr(usage, name, getattr(usage, name) + sign * amount)

    @property
    def is_still(self) -> bool:
        """Under a whole fence the shard's records may already have been handed to another, so none may change."""
        return any(fence.whole for fence in self.fences)

    def count_record(self, record: bytes, value: bytes | None, sign: int) -> None:
        """Count a record that comes or goes as it is, and not by a change to its file."""
        if value and (usage := KINDS[record[:1]].usage):
            self.add_usage(usage(value), sign)

    @property
    def is_being_counted(self) -> bool:
        return self.stored.serving_seconds < self.counted_until

    def require_room(self, added: int) -> None:
        if self.settings.quota_bytes is not None and added > 0 and self.usage.bytes + added > self.ceiling:
            raise refusal(Signal.BEING_COUNTED if self.is_being_counted else Signal.COUNT_USAGE, detail=b"%d" % added)

    def wake_chore(self) -> None:
        if not self.chore_is_awake:
            self.changed = self.chore_is_awake = True
            if self.stored.get(CHORE_KEY) != CHORE:
                self.stored.put(CHORE_KEY, CHORE)

    @property
    def spent(self) -> bool:
        """A step that works through many records must end here, or it could be refused every time it is tried."""
        return self.stored.put_bytes > MAX_CALL_BYTES // 4

    @property
    def too_large(self) -> bool:
        size = self.usage.shard_bytes
        return size > self.split_floor and (
            size > self.stored.settings.shard_split_bytes or (self.by_folder and size > SPREAD_BYTES)
        )

    def admit(self, stamp: int, blocks: Callable[[Fence], bool] = lambda fence: fence.whole) -> None:
        # Fences come first: while settings change, the caller may already know the next generation.
        for fence in self.fences:
            if blocks(fence):
                raise refusal(Signal.FENCED, detail=encode(fence.move))
        if self.state.phase != "serving":
            raise refusal(Signal.NO_SHARD)
        if stamp != self.stamp:
            # The caller may know an exchange that has not finished here, and that it can finish.
            for fence in self.fences:
                if fence.exchange and stamp > self.stamp:
                    raise refusal(Signal.FENCED, detail=encode(fence.move))
            raise refusal(Signal.OTHER_GENERATION, detail=encode(self.state.info))

    def place_of(self, key: bytes) -> int:
        place = self.places.of_key(key)
        if not self.low <= place < self.high:
            raise MethodError(BAD_CALL, f"{self.paths.seen(key)!r} does not belong in {self.stored.name}")
        return place

    def fence_of(self, move: MoveId) -> Fence:
        """Every step of a move needs its fence, so a late one does nothing."""
        for fence in self.fences:
            if fence.move == move:
                return fence
        raise refusal(Signal.MOVE_OVER, "the move was aborted")


# For a read that takes nothing from the `Shard` but its state and its fences.
narrow_read = narrow(STATE, FENCE)


def load_shard(stored: StoredObject) -> Shard | None:
    shard: Shard | None = stored.memory.get(Shard)
    if shard is None and (state := stored.get(STATE)):
        shard = stored.memory[Shard] = Shard(stored, msgspec.msgpack.decode(state, type=State))
    return shard


def shard_method[Handler: Callable[[Shard, Any], Any]](handler: Handler) -> Handler:
    """Register `def get_head(shard: Shard, call: GetHead) -> Head` as a method."""
    call_type = get_type_hints(handler)["call"]
    may_look_back = issubclass(call_type, ShardCall)

    def run(stored: StoredObject, call: Any) -> Any:
        shard = stored.memory.get(Shard) or load_shard(stored)
        if shard is None:
            raise refusal(Signal.NO_SHARD)
        shard.stored = stored
        if may_look_back and call.snapshot:
            if call.effect != "read":
                raise refusal(Code.READ_ONLY, "a snapshot cannot be changed")
            return handler(shard.as_of(call.snapshot, call.generation), call)
        try:
            result = handler(shard, call)
            if shard.ledger_changed:
                stored.put(LEDGER, encode(shard.ledger))
                shard.ledger_changed = False
                if shard.too_large:
                    shard.wake_chore()
        except BaseException:
            if shard.changed:
                stored.memory.pop(Shard, None)
            raise
        shard.changed = False
        return result

    run.__annotations__["call"] = call_type
    method(run)
    return handler
