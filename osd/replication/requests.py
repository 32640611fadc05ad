"""Clients' requests: when each may run, running it once, and what it is told."""

import logging
from collections import deque
from collections.abc import Callable
from typing import Any

import apsw
import msgspec

from crushstore.errors import BAD_CALL, BARRED, DAMAGED, FULL, OUTDATED, OUTDATED_MESSAGE, CrushstoreError, MethodError
from crushstore.placement.cluster_map import FOREVER_SECONDS
from crushstore.wire.call import DIRECT
from crushstore.wire.messages import Elsewhere, Failure, Message, Reply, Request, Suspect, WatchMap
from crushstore.wire.network import Connection
from crushstore.wire.osd_reports import ListObjects, ScrubPg, ScrubResult
from crushstore.wire.replication import Outcome
from osd.methods.dispatch import METHODS, NARROW_READS
from osd.replication.context import Context
from osd.replication.jobs import Job, Jobs
from osd.replication.leader import NO_LEASE_NEEDED, Asked, Leader
from osd.replication.narrow_read import NarrowRead
from osd.replication.scrub import repair, scrub
from osd.replication.transaction import Transaction
from osd.store.address import name_and_key, object_prefix, past_object, pg_holding
from osd.store.database import RuinedError
from osd.store.records import DamagedError

_REQUEST_BYTES = 1024
_TRASH_NEWS_SECONDS = 3  # For the map to say that there is trash to erase, and then for its room to show.
_FLUSH_BYTES = 128 << 10
_BACKLOG_BYTES = 8 << 20
_LEAST_WINDOW_BYTES = 1 << 20

_encode = msgspec.msgpack.Encoder().encode
_decode_failure = msgspec.msgpack.Decoder(tuple[str, str, bytes]).decode

log = logging.getLogger(__name__)


def _answer(number: int, failed: bool, result: Any) -> Message:
    """`result` is encoded already, unless it is a view of plain bytes, which the frame encodes without a copy."""
    if failed:
        return Failure(number, *_decode_failure(result))
    return Reply(number, msgspec.Raw(result) if type(result) is bytes else result)


class Requests:
    # Answers a call to the OSD itself, and returns how much it sent.
    serve_direct: Callable[[Connection, Request], int]

    def __init__(self, context: Context, jobs: Jobs, leaders: dict[int, Leader]) -> None:
        self._context = context
        self._jobs = jobs
        self._leaders = leaders
        self._early: list[Asked] = []  # From clients that know a newer map.
        self.throttled: dict[Connection, deque[Request]] = {}
        self._queued_bytes = 0
        self._unflushed_bytes = 0
        self._told: dict[Connection, int] = {}  # The last epoch that was sent to, or asked of, each client.
        self._repairing: dict[tuple[Leader, bytes], list[Asked]] = {}
        self.features: dict[Connection, int] = {}  # How many each client knows.
        self.count = 0
        self._background = {name for name, found in METHODS.items() if found[0].background}

    def receive(self, connection: Connection, request: Request) -> None:
        if connection in self.throttled or self._context.held_bytes > self._window_bytes():
            if self._may_queue(connection, request):
                self.throttled.setdefault(connection, deque()).append(request)
        else:
            self._route(connection, request)

    def _window_bytes(self) -> int:
        # Near full, less is let in at a time, so that what is on its way cannot use up the reserve.
        most, room = self._context.tuning.held_bytes, self._context.least_room
        return most if room > most << 3 else min(most, max(room >> 3, _LEAST_WINDOW_BYTES))

    def _may_queue(self, connection: Connection, request: Request) -> bool:
        if self._queued_bytes > self._context.tuning.queued_bytes:
            connection.send(Elsewhere(request.number))
            return False
        self._queued_bytes += len(request.arguments) + _REQUEST_BYTES
        return True

    def _unqueue(self, request: Request) -> None:
        self._queued_bytes -= len(request.arguments) + _REQUEST_BYTES

    def park(self, where: list[Asked], connection: Connection, request: Request) -> None:
        if self._may_queue(connection, request):
            where.append((connection, request))

    def unpark(self, where: list[Asked]) -> None:
        waiting = where[:]
        where.clear()
        for connection, request in waiting:
            self._unqueue(request)
            self.receive(connection, request)

    def unthrottle(self) -> None:
        """Let connections take turns while there is room."""
        moved = True
        while moved:
            moved = False
            for connection in list(self.throttled):
                if self._context.held_bytes > self._window_bytes():
                    return
                if connection.backlog_bytes() <= _BACKLOG_BYTES and (queue := self.throttled.pop(connection)):
                    request = queue.popleft()
                    if queue:
                        self.throttled[connection] = queue
                    self._unqueue(request)
                    self._route(connection, request)
                    moved = True

    def map_changed(self, ended: list[Leader]) -> None:
        for connection, request in [asked for leader in ended for asked in leader.finish()]:
            self.receive(connection, request)
        for leader in ended:
            self.unpark(leader.parked)
        for key in [key for key in self._repairing if key[0].ended]:
            self.unpark(self._repairing.pop(key))
        self.unpark(self._early)

    def waiting_clients(self) -> set[int]:
        lists = [self._early, *self._repairing.values()]
        lists += [leader.parked + leader.unanswered() for leader in self._leaders.values()]
        throttled = {request.client for queue in self.throttled.values() for request in queue}
        return throttled | {request.client for waiting in lists for _, request in waiting}

    def closed(self, connection: Connection) -> None:
        self._told.pop(connection, None)
        self.features.pop(connection, None)
        for request in self.throttled.pop(connection, ()):
            self._unqueue(request)

    def exchange_maps(self, connection: Connection, their_epoch: int, whole: bool = False) -> None:
        """Whoever is behind gets the other's map, so a change spreads even with the monitors down."""
        epoch = self._context.epoch
        newest = max(epoch, their_epoch)
        if their_epoch != epoch and self._told.get(connection, 0) < newest:
            self._told[connection] = newest
            connection.send(
                self._context.maps.news(0 if whole else their_epoch) if epoch > their_epoch else WatchMap(epoch)
            )

    def _route(self, connection: Connection, request: Request) -> None:
        context = self._context
        if request.epoch > context.epoch or not context.epoch:
            self.exchange_maps(connection, request.epoch, whole=connection not in self.features)
            self.park(self._early, connection, request)
            return
        if request.name == DIRECT:
            self._count_sent(connection, self.serve_direct(connection, request))
            return
        try:
            prefix = object_prefix(request.name)
        except ValueError, IndexError, OverflowError:
            connection.send(Failure(request.number, BAD_CALL, f"{request.name!r} cannot be an object's name"))
            return
        if self.features.get(connection, 0) < len(context.map.features):
            connection.send(Failure(request.number, OUTDATED, OUTDATED_MESSAGE))
            return
        if request.client in context.map.barred:
            connection.send(Failure(request.number, BARRED, "another client has taken over from this one"))
            return
        self.count += request.method not in self._background
        pg = pg_holding(prefix, context.map.pg_bits)
        leader = self._leaders.get(pg)
        if leader is not None and leader.serving and not leader.cut_off:
            self._serve(leader, connection, request, prefix)
        elif not self._serve_from_any_copy(pg, connection, request, prefix):
            # Half of the queue is kept for the PGs that serve.
            if leader is not None and leader.enough_members and self._queued_bytes <= context.tuning.queued_bytes // 2:
                self.park(leader.parked, connection, request)
            else:
                self.exchange_maps(connection, request.epoch, whole=connection not in self.features)
                connection.send(Elsewhere(request.number))

    def _serve(self, leader: Leader, connection: Connection, request: Request, prefix: bytes) -> None:
        context = self._context
        if (found := METHODS.get(request.method)) is None:
            self._serve_operator(leader, connection, request)
            return
        call_type = found[0]
        once = call_type.effect != "read" and not call_type.idempotent
        if once and (session := leader.copy.history.sessions.get(request.client)) is not None:
            if request.first < session.floor:
                return  # A late duplicate, which nobody waits for.
            if (outcome := session.outcomes.get(request.first)) is not None:
                reply = _answer(request.number, outcome.failed, outcome.result)
                leader.reply(connection, request, reply, 0, context.monotonic())
                return
        if context.least_room <= 0 and call_type.effect == "write" and self._is_room_coming(leader):
            connection.send(Elsewhere(request.number))
            return
        transaction: Transaction
        if request.method in NARROW_READS and (unsettled := leader.unsettled_addresses()):
            transaction = NarrowRead(context, leader, request.name, prefix, request.client)
            transaction.watch(unsettled, NARROW_READS[request.method])
        else:
            transaction = Transaction(context, leader, request.name, prefix, request.client)
        try:
            failed, result = self._run(found, transaction, request, leader)
        except DamagedError as error:
            self._repair_then_retry(leader, error.address, (connection, request))
            return
        # A method's notes may keep the transaction, and its values would keep the whole frame that they came in.
        changes, transaction.changes = {} if failed else transaction.changes, {}
        reply = _answer(request.number, failed, result)
        # A retry's outcome is logged even if it changed nothing, or an earlier attempt could still arrive and act.
        if changes or (once and request.number != request.first):
            outcome = Outcome(request.client, request.first, request.floor, failed, result) if once else None
            leader.write(changes, outcome)
            context.counters["written_bytes"] += transaction.put_bytes
            leader.reply(connection, request, reply, transaction.put_bytes + len(result), NO_LEASE_NEEDED)
            return
        if (call_type.any_copy and not failed) or (
            type(transaction) is NarrowRead and not transaction.met_unsettled and leader.is_leased(context.monotonic())
        ):
            connection.send(reply)
        else:
            leader.reply(connection, request, reply, len(result), context.monotonic())
        self._count_sent(connection, len(result))

    def _run(self, found: Any, transaction: Transaction, request: Request, leader: Leader | None) -> tuple[bool, Any]:
        call_type, decoder, handler = found
        try:
            if self._context.least_room <= 0 and call_type.effect == "write" and leader:
                self._refuse_if_full(leader)
            result = handler(transaction, decoder.decode(request.arguments))
            if call_type.effect == "read":
                if transaction.changes:
                    raise TypeError("a read changed its object")
                if type(result) is bytes:
                    return False, memoryview(result)
            return False, _encode(result)
        except MethodError as error:
            return True, _encode((error.code, str(error), error.detail))
        except DamagedError as error:
            row = self._context.records.row(error.address)
            if leader is None or row is None or leader.lost.get(error.address) != row[2]:
                raise
            message = f"every copy of {name_and_key(error.address)} is damaged. See: crushstore scrub"
            return True, _encode((DAMAGED, message, b""))
        except RuinedError, apsw.Error, OSError, MemoryError:
            raise
        except Exception as error:
            # Its changes were only gathered, so the store is as it was and the OSD can go on.
            if not isinstance(error, CrushstoreError | msgspec.DecodeError):
                log.exception("%s failed on %s", request.method, request.name)
            return True, _encode((BAD_CALL, f"{request.method} failed on osd.{self._context.osd}: {error!r}", b""))

    def _is_room_coming(self, leader: Leader) -> bool:
        """The trash makes no write fail: one that finds no room is sent again until the trash has given way."""
        context = self._context
        if all(context.rooms.get(osd, 1) > 0 for osd in leader.members):
            return False
        if context.map.trash_seconds < FOREVER_SECONDS:
            context.roomy_at = context.monotonic()
        return context.monotonic() < context.roomy_at + _TRASH_NEWS_SECONDS

    def _refuse_if_full(self, leader: Leader) -> None:
        for osd in leader.members:
            if self._context.rooms.get(osd, 1) <= 0:
                raise MethodError(FULL, f"osd.{osd} is full. Delete something, or run: crushstore osd add")

    def _count_sent(self, connection: Connection, size: int) -> None:
        """Stop running a client's reads while it is slow to take the replies."""
        self._unflushed_bytes += size
        if self._unflushed_bytes > _FLUSH_BYTES:
            self._context.counters["read_bytes"] += self._unflushed_bytes
            self._unflushed_bytes = 0
            connection.flush()
            if connection.backlog_bytes() > _BACKLOG_BYTES:
                self.throttled.setdefault(connection, deque())

    def _serve_from_any_copy(self, pg: int, connection: Connection, request: Request, prefix: bytes) -> bool:
        context = self._context
        found, copy = METHODS.get(request.method), context.copies.by_pg.get(pg)
        if found is None or not found[0].any_copy or copy is None or not copy.whole:
            return False
        try:
            transaction = Transaction(context, None, request.name, prefix, request.client)
            failed, result = self._run(found, transaction, request, None)
        except DamagedError as error:
            if (primary := context.layout.members(pg)[0]) != context.osd:
                context.to_peer(primary, Suspect(error.address))
            return False
        if not failed:
            connection.send(_answer(request.number, failed, result))
            self._count_sent(connection, len(result))
        return not failed

    def _repair_then_retry(self, leader: Leader, address: bytes, asked: Asked) -> None:
        def job() -> Job[None]:
            yield from repair(leader, address)
            self.unpark(self._repairing.pop((leader, address)))

        started = (leader, address) in self._repairing
        self.park(self._repairing.setdefault((leader, address), []), *asked)
        if not started:
            self._jobs.resume(leader, job())

    def _serve_operator(self, leader: Leader, connection: Connection, request: Request) -> None:
        def reply(result: object) -> None:
            message = Reply(request.number, msgspec.Raw(_encode(result)))
            leader.reply(connection, request, message, 0, self._context.monotonic())

        def scrub_job(call: ScrubPg) -> Job[None]:
            self.park(leader.parked, connection, request)  # So that the next term takes it over.
            yield from scrub(leader, result := ScrubResult(), call.discard_lost)
            if (connection, request) in leader.parked:
                leader.parked.remove((connection, request))
                self._unqueue(request)
            reply(result)

        try:
            if request.method == ScrubPg.__name__:
                self._jobs.resume(leader, scrub_job(msgspec.msgpack.decode(request.arguments, type=ScrubPg)))
            elif request.method == ListObjects.__name__:
                reply(self._list_objects(leader, msgspec.msgpack.decode(request.arguments, type=ListObjects)))
            else:
                message = f"osd.{self._context.osd} has no method {request.method}. Does it run an older release?"
                connection.send(Failure(request.number, BAD_CALL, message))
        except (msgspec.DecodeError, ValueError) as error:
            connection.send(Failure(request.number, BAD_CALL, f"{request.method}: {error}"))

    def _list_objects(self, leader: Leader, call: ListObjects) -> list[str]:
        names: list[str] = []
        start = max(past_object(call.after), leader.start) if call.after else leader.start
        while len(names) < min(call.limit, 10_000) and (rows := self._context.records.rows(start, leader.end, 1)):
            names.append(name_and_key(rows[0][0])[0])
            start = past_object(names[-1])
        return names
