"""Sends each call to the OSD that CRUSH names, and again wherever the map moves it, until it is answered."""

import asyncio
import functools
import typing
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from crushstore.client.channel import Channel, Pending
from crushstore.environment import Environment
from crushstore.errors import TOO_LARGE, MethodError, UnavailableError
from crushstore.placement.cluster_map import Address, ClusterMap, as_known, is_partial
from crushstore.placement.hashing import object_hash, pg_of
from crushstore.placement.layout import Layout
from crushstore.wire.call import DIRECT, MAX_CALL_BYTES, MAX_WRITE_SECONDS, Call
from crushstore.wire.map_history import MapHistory
from crushstore.wire.messages import Elsewhere, Failure, MapChanges, Message, NewMap, Reply, Request, WatchMap

DEADLINE_SECONDS = 30.0
_TICK_SECONDS = 0.25
_FIRST_RETRY_SECONDS = 0.01
_LAST_RETRY_SECONDS = 0.5
_FLUSH_BYTES = 256 << 10
_BATCH_BYTES = 4 << 20  # An OSD must hold a whole frame before it can refuse any of it.

_encode = msgspec.msgpack.Encoder().encode


@functools.cache
def _result_decoder(call_type: type) -> Callable[[Any], Any]:
    bases = (base for ancestor in call_type.__mro__ for base in getattr(ancestor, "__orig_bases__", ()))
    return msgspec.msgpack.Decoder(typing.get_args(next(bases))[0]).decode


def _retry_seconds(attempts: int) -> float:
    return min(_LAST_RETRY_SECONDS, _FIRST_RETRY_SECONDS * 2.0 ** min(attempts, 10))


class Client:
    """Belongs to the event loop that made it. `seeds` are OSDs that can give a first map while no monitor does."""

    map: ClusterMap
    layout: Layout

    def __init__(self, environment: Environment, monitors: Sequence[Address], seeds: Sequence[Address] = ()) -> None:
        self.environment = environment
        self.id = environment.random.getrandbits(63)
        self.on_map: Callable[[Layout], None] | None = None
        self._loop = asyncio.get_running_loop()
        self._monitors = list(monitors)
        self._own_monitors = [monitor for monitor in monitors if monitor.host == environment.host]
        self._seeds = seeds
        self._epoch = 0
        self._history = MapHistory()
        self._number = 0
        self._writes: dict[int, None] = {}  # The unfinished ones, oldest first.
        self._channels: dict[int, Channel] = {}
        self._monitor: Channel | None = None
        self._monitor_failures = 0
        self._resting: dict[Pending, asyncio.TimerHandle] = {}
        self._started: asyncio.Future[None] = self._loop.create_future()
        self._strangers: list[Channel] = []
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False
        self._patient = False

    async def start(self, *, patient: bool = False) -> None:
        """Return once there is a map. Unless `patient`, fail as soon as every monitor and seed has."""
        self._patient = patient
        self._watch()
        self._tick()
        try:
            await self._started
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()
        for pending in self._all_pending():
            self._give_up(pending, "the client was closed")
        for channel in self._all_channels():
            channel.connection.close()

    def members(self, name: str) -> tuple[int, ...]:
        return self.layout.members(pg_of(object_hash(name), self.map.pg_bits))

    def call[Result](
        self, name: str, call: Call[Result], *, seconds: float = DEADLINE_SECONDS
    ) -> asyncio.Future[Result]:
        """Run a method on an object. It takes effect once, however often it has to be sent."""
        arguments = _encode(call)
        if len(arguments) > MAX_CALL_BYTES:
            raise MethodError(TOO_LARGE, f"a call of {len(arguments)} bytes is over the limit of {MAX_CALL_BYTES}")
        call_type = type(call)
        first = self._number = self._number + 1
        pending = Pending(
            self._loop.create_future(),
            name,
            object_hash(name) if name else 0,
            call_type.__name__,
            msgspec.Raw(arguments),
            _result_decoder(call_type),
            first,
            self.environment.monotonic() + seconds,
            call.any_copy,
        )
        if call.effect != "read":
            self._writes[first] = None
            if name and seconds > MAX_WRITE_SECONDS:
                pending.deadline -= seconds - MAX_WRITE_SECONDS
        self._send(pending, first)
        return pending.future

    def ask_monitor[Result](self, call: Call[Result], *, seconds: float = DEADLINE_SECONDS) -> asyncio.Future[Result]:
        """A monitor may run the call more than once."""
        return self.call("", call, seconds=seconds)

    def ask_osd[Result](
        self, osd: int, call: Call[Result], *, seconds: float = DEADLINE_SECONDS
    ) -> asyncio.Future[Result]:
        """Make a call to one OSD itself. It fails at once if that is down or hangs up, and may run more than once."""
        self._number += 1
        kind, deadline = type(call), self.environment.monotonic() + seconds
        arguments, future = msgspec.Raw(_encode(call)), self._loop.create_future()
        pending = Pending(
            future, DIRECT, 0, kind.__name__, arguments, _result_decoder(kind), self._number, deadline, False
        )
        pending.osd = osd
        self._send(pending, pending.first)
        return future

    def take_news(self, news: NewMap | MapChanges, reply: Callable[[WatchMap], None]) -> None:
        if cluster_map := self._history.read(news, reply):
            self.adopt(cluster_map)

    def adopt(self, cluster_map: ClusterMap) -> None:
        """Take a map, from whatever source, if it is newer."""
        if cluster_map.epoch <= self._epoch or (self._epoch and cluster_map.cluster != self.map.cluster):
            return
        if self._epoch and is_partial(cluster_map):
            return
        cluster_map = as_known(cluster_map, self.environment.features)
        self.layout = Layout(cluster_map, self.layout if self._epoch else None)
        self.map, self._epoch = cluster_map, cluster_map.epoch
        self._history.add(cluster_map)
        # After `recover`, the map on an OSD's disk may name none but lost monitors.
        self._monitors = list(dict.fromkeys([*cluster_map.monitors, *self._own_monitors])) or self._monitors
        while self._strangers:
            self._strangers.pop().connection.close()
        if not self._started.done():
            self._started.set_result(None)
        if self.on_map:
            self.on_map(self.layout)
        again = list(self._resting)
        for osd_id, channel in list(self._channels.items()):
            osd = cluster_map.osds.get(osd_id)
            gone = osd is None or not osd.up or osd.address != channel.address
            for number, pending in list(channel.waiting.items()):
                if gone or self._route(pending) != osd_id:
                    again.append(channel.waiting.pop(number))
            if gone:
                self._channels.pop(osd_id).connection.close()
        for pending in again:
            self._resend(pending)

    def _route(self, pending: Pending) -> int:
        """Return the OSD to ask, or -1 if none is up."""
        osds = self.map.osds
        if pending.osd >= 0:
            return pending.osd if pending.osd in osds and osds[pending.osd].up else -1
        members = self.layout.members(pg_of(pending.hash, self.map.pg_bits))
        if pending.nearest:
            for member in members:
                if osds[member].up and osds[member].host == self.environment.host:
                    return member
        return members[0] if members and osds[members[0]].up else -1

    def _send(self, pending: Pending, number: int) -> None:
        if self._closed:
            self._give_up(pending, "the client was closed")
            return
        if not pending.name:
            channel = self._monitor
        elif (channel := self._channels.get(osd := self._route(pending))) is None and osd >= 0:
            channel = self._channels[osd] = self._open(self.map.osds[osd].address)
        if channel is None:
            self._rest(pending)
            return
        channel.waiting[number] = pending
        floor = next(iter(self._writes), pending.first)
        channel.connection.send(
            Request(self.id, number, pending.first, floor, self._epoch, pending.name, pending.method, pending.arguments)
        )
        channel.batched_bytes += len(pending.arguments)
        if len(pending.arguments) > _FLUSH_BYTES or channel.batched_bytes > _BATCH_BYTES:
            channel.batched_bytes = 0
            channel.connection.flush()

    def _rest(self, pending: Pending) -> None:
        if pending.osd >= 0:
            self._give_up(pending, self._why_unanswered(pending))
            return
        self._resting[pending] = self._loop.call_later(_retry_seconds(pending.attempts), self._resend, pending)
        pending.attempts += 1
        pending.nearest = False

    def _resend(self, pending: Pending) -> None:
        if timer := self._resting.pop(pending, None):
            timer.cancel()
        # After a pause the deadline may be long past, and with it the OSDs' memory of the first attempt.
        if pending.future.done() or self.environment.monotonic() > pending.deadline:
            self._give_up(pending, self._why_unanswered(pending))
        else:
            self._number += 1
            self._send(pending, self._number)

    def _give_up(self, pending: Pending, reason: str) -> None:
        self._writes.pop(pending.first, None)
        if timer := self._resting.pop(pending, None):
            timer.cancel()
        if not pending.future.done():
            pending.future.set_exception(UnavailableError(reason))

    def _why_unanswered(self, pending: Pending) -> str:
        if not pending.name:
            return "no monitor answered. Is the cluster up, with most of its monitors?"
        if pending.osd >= 0:
            return f"osd.{pending.osd} did not answer. See: crushstore status"
        pg = pg_of(pending.hash, self.map.pg_bits)
        members = self.layout.members(pg)
        down = [member for member in members if not self.map.osds[member].up]
        if down or len(members) < self.map.settings.min_copies:
            names = "".join(f", osd.{member} is down" for member in down)
            return (
                f"too few copies are alive: PG {pg} has {len(members) - len(down)} and needs "
                f"{self.map.settings.min_copies}{names}. See: crushstore status"
            )
        names = ", ".join(f"osd.{member}" for member in members)
        return f"PG {pg} on {names} did not answer in time. See: crushstore status"

    def _open(self, address: Address) -> Channel:
        return Channel(self.environment, address, self._received, self._lost)

    def _watch(self) -> None:
        if not self._closed:
            self._monitor = self._open(self._monitors[self._monitor_failures % len(self._monitors)])
            self._monitor.connection.send(WatchMap(self._epoch))

    def _received(self, channel: Channel, messages: list[Message]) -> None:
        for message in messages:
            if type(message) is Reply or type(message) is Failure:
                if (pending := channel.waiting.pop(message.number, None)) is not None:
                    self._finish(pending, message)
            elif type(message) is Elsewhere:
                if channel is self._monitor:
                    channel.connection.close()
                    self._lost(channel)
                elif (pending := channel.waiting.pop(message.number, None)) is not None:
                    self._rest(pending)
            elif type(message) is NewMap or type(message) is MapChanges:
                self.take_news(message, channel.connection.send)
            elif type(message) is WatchMap and message.epoch < self._epoch:
                channel.connection.send(self._history.news(message.epoch))

    def _finish(self, pending: Pending, answer: Reply | Failure) -> None:
        self._writes.pop(pending.first, None)
        future = pending.future
        if future.done():
            return
        if isinstance(answer, Failure):
            future.set_exception(MethodError(answer.code, answer.message, answer.detail))
            return
        try:
            future.set_result(pending.decode(answer.result))
        except msgspec.DecodeError as error:
            future.set_exception(error)

    def _lost(self, channel: Channel) -> None:
        if channel is self._monitor:
            self._monitor = None
            self._monitor_failures += 1
            rounds, rest = divmod(self._monitor_failures, len(self._monitors))
            self._loop.call_later(0 if rest else _retry_seconds(rounds), self._watch)
            if not self._epoch and (rounds, rest) == (1, 0):
                self._strangers = [self._open(seed) for seed in self._seeds]
                for stranger in self._strangers:
                    stranger.connection.send(WatchMap(0))
        elif channel in self._strangers:
            self._strangers.remove(channel)
        else:
            self._channels = {osd: other for osd, other in self._channels.items() if other is not channel}
        waiting, channel.waiting = channel.waiting, {}
        for pending in waiting.values():
            self._rest(pending)
        tried_all = self._monitor_failures >= len(self._monitors) and not self._strangers
        if tried_all and not self._patient and not self._started.done():
            self._started.set_exception(UnavailableError("no monitor or OSD answered. Start it with: crushstore up"))

    def _all_channels(self) -> list[Channel]:
        return [*self._channels.values(), *self._strangers, *([self._monitor] if self._monitor else [])]

    def _all_pending(self) -> list[Pending]:
        return [*self._resting, *(pending for channel in self._all_channels() for pending in channel.waiting.values())]

    def _tick(self) -> None:
        self._timer = self._loop.call_later(_TICK_SECONDS, self._tick)
        now = self.environment.monotonic()
        for channel in self._all_channels():
            for number, pending in list(channel.waiting.items()):
                if now > pending.deadline:
                    self._give_up(channel.waiting.pop(number), self._why_unanswered(pending))
            if channel.waiting or channel is self._monitor or not self._epoch:
                channel.check(_TICK_SECONDS)
        if self._resting and self._monitor_failures:
            self._ask_osds_for_map()

    def _ask_osds_for_map(self) -> None:
        """A client that is cut off from the monitors still learns of a failover."""
        up = [osd for osd in self.map.osds.values() if osd.up] if self._epoch else []
        if up:
            osd = self.environment.random.choice(up)
            if osd.id not in self._channels:
                self._channels[osd.id] = self._open(osd.address)
            self._channels[osd.id].connection.send(WatchMap(self._epoch))
