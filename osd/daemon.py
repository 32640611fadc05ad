"""Drives the protocol core: feeds it events, and makes its changes durable before it speaks of them."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

import osd.methods  # noqa: F401  (registers every method)
from crushstore.client import Client
from crushstore.placement.cluster_map import Address, Osd
from crushstore.placement.layout import Layout
from crushstore.wire.messages import Append, MapChanges, Message, NewMap, Ping, Pong, Room
from crushstore.wire.network import Connection
from crushstore.wire.osd_reports import BEACON_SECONDS, Beacon, Boot
from osd.chores import Chores
from osd.folder import Identity
from osd.packing.packer import Packer
from osd.peers import Peers
from osd.replication.context import Context
from osd.replication.core import Core
from osd.replication.tuning import Tuning
from osd.reporter import Reporter
from osd.store import space
from osd.store.disk import Disk
from osd.store.files import SWEEP_FILES
from osd.store.records import Records

_SYNCS_AVERAGED = 64
_THROTTLE_SECONDS = 0.002


class Daemon:
    """`client` must not be started yet. `run` ends only by an error or by being cancelled."""

    def __init__(
        self, client: Client, disk: Disk, identity: Identity, address: Address, drive: str, tuning: Tuning | None = None
    ) -> None:
        tuning = tuning or Tuning()
        environment = self._environment = client.environment
        self._loop = asyncio.get_running_loop()
        self._client = client
        self._identity = identity
        self._address = address
        self._disk = disk
        self.records = Records(disk, identity.disk, tuning.dense_bytes, tuning.file_bytes)
        self._peers = Peers(environment.network, self._from_peer, self._peer_lost, self._peer_failed)
        self._context = Context(
            identity.osd, self.records, self._peers, environment.monotonic, environment.time_ns, tuning
        )
        if (stored := self.records.database.stored_map()) is not None:
            client.adopt(stored)
        self._boot = Boot(identity.osd, identity.disk, environment.random.getrandbits(62) + 1, address, drive)
        self._boot.features = len(environment.features)
        self.core = Core(self._context, self._boot.boot, client.layout if stored else None)
        client.on_map = lambda layout: self._enter(self._adopt, layout)
        self._reporter = Reporter(client, self.core, self._boot, self._beacon)
        self._chores = Chores(client, self.core)
        self.packer = Packer(client, self.core, self._inside, self._stop)
        self._failed: asyncio.Future[None] = self._loop.create_future()
        self._dirty: asyncio.Future[None] | None = None
        self._deferred: list[tuple[Callable[..., None], tuple[Any, ...]]] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = float("inf")
        self._sweeping: asyncio.Task[None] | None = None
        self._trash_due = False
        self._primaries: dict[Connection, None] = {}
        self._used_bytes = 0
        self._sync_seconds = tuning.quick_sync_seconds
        self._measure()

    async def run(self) -> None:
        listener = await self._environment.network.listen(self._address, self)
        works = self._client.start(patient=True), self._commit(), self._tick(), self._reporter.run(), self._chores.run()
        tasks = [asyncio.create_task(work) for work in (*works, self.packer.run())]
        try:
            await asyncio.gather(self._failed, *tasks)
        finally:
            self._deferred = []
            listener.close()
            for task in (*tasks, self._sweeping, self._timer):
                if task is not None:
                    task.cancel()
            self._peers.close()
            self._client.close()

    def _enter(self, event: Callable[..., None], *arguments: Any) -> None:
        """The one way into the core. An error there means a broken invariant or a failed disk, so the OSD stops."""
        if self._deferred is not None:
            self._deferred.append((event, arguments))
            return
        core, context = self.core, self._context
        try:
            event(*arguments)
            if core.requests.throttled:
                core.requests.unthrottle()
        except Exception as error:
            self._stop(error)
            return
        if self.records.files.unstarted:
            self.records.files.start_writing(self._environment.offload)
        if self._dirty is not None and core.dirty:
            self._dirty.set_result(None)
            self._dirty = None
        if context.news:
            self._reporter.wake.set()
        wake_at = context.next_timer
        if core.requests.throttled:
            wake_at = min(wake_at, context.monotonic() + _THROTTLE_SECONDS)
        if wake_at < self._timer_at:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_at = wake_at
            self._timer = self._loop.call_later(max(wake_at - context.monotonic(), 0), self._enter, self._run_timers)

    def _inside(self, work: Callable[[], Any]) -> asyncio.Future[Any]:
        future = self._loop.create_future()

        def run() -> None:
            if not future.done():
                future.set_result(work())

        self._enter(run)
        return future

    def _stop(self, error: BaseException) -> None:
        self._deferred = []
        if not self._failed.done():
            self._failed.set_exception(error)

    def _run_timers(self) -> None:
        self._timer, self._timer_at = None, float("inf")
        self._context.run_timers()

    def _adopt(self, layout: Layout) -> None:
        me = layout.map.osds.get(self._identity.osd)
        if layout.map.cluster == self._identity.cluster and (me is None or me.disk == self._identity.disk):
            departed = self._peers.adopt(layout.map)
            self.core.adopt(layout)
            if not self.core.booted:
                self.packer.holder.was_down()
            for osd_id in departed:
                self.core.peer_lost(osd_id)

    def received(self, connection: Connection, messages: list[Message]) -> None:
        if self._deferred is not None and any(type(message) is Ping for message in messages):
            connection.send(Pong())  # A slow disk is no silence.
        self._enter(self._receive, connection, messages)

    def _receive(self, connection: Connection, messages: list[Message]) -> None:
        receive = self.core.receive
        for message in messages:
            if type(message) is Ping:
                if message.features:
                    self.core.requests.features[connection] = message.features
                connection.send(Pong())
                connection.send(Room(space.room_bytes(self._space)))
            elif type(message) is NewMap or type(message) is MapChanges:
                self._client.take_news(message, connection.send)
            else:
                receive(connection, message)
        if type(messages[-1]) is Append:
            self._primaries[connection] = None

    def closed(self, connection: Connection) -> None:
        self._primaries.pop(connection, None)
        self._enter(self.core.closed, connection)

    def _from_peer(self, osd_id: int, messages: list[Message]) -> None:
        self._enter(self._receive_from_peer, osd_id, messages)

    def _receive_from_peer(self, osd_id: int, messages: list[Message]) -> None:
        for message in messages:
            if type(message) is NewMap or type(message) is MapChanges:
                self._client.take_news(message, partial(self._peers.to_peer, osd_id))
            else:
                self.core.receive_from_peer(osd_id, message)

    def _peer_lost(self, osd_id: int) -> None:
        self._enter(self.core.peer_lost, osd_id)

    def _peer_failed(self, peer: Osd, refused: bool) -> None:
        self._reporter.report_failure(peer, refused)

    async def _commit(self) -> None:
        """One commit at a time, for all PGs. What arrives while the disk works makes up the next."""
        offload, files, database = self._environment.offload, self.records.files, self.records.database
        while True:
            if not self.core.dirty:
                self._dirty = self._loop.create_future()
                await self._dirty
            await asyncio.sleep(0)  # Lets the entries leave first, so that the replicas sync while we do.
            # This ends, since primaries stop sending when too much is unacknowledged.
            while files.unwritten:
                await files.write(offload)
                self._measure()
            if self._failed.done():
                return
            trash = []
            if self._trash_due and self._sweeping is None:
                trash, self._trash_due = files.trash(), False
            checkpoint = database.checkpoint_due
            actions = self.core.commit()
            if checkpoint:
                await self._checkpoint()
            elif self._sync_seconds < self._context.tuning.quick_sync_seconds:
                self._sync()
            else:
                await offload(self._sync)
            self._enter(self._durable, actions)
            if trash:
                self._sweeping = asyncio.create_task(self._sweep(trash))

    def _sync(self) -> None:
        began = self._environment.monotonic()
        self._disk.sync_database()
        self._sync_seconds += (self._environment.monotonic() - began - self._sync_seconds) / _SYNCS_AVERAGED

    async def _checkpoint(self) -> None:
        def work() -> None:
            self._disk.sync_database()
            self.records.database.checkpoint()

        self._deferred = []
        await self._environment.offload(work)
        deferred, self._deferred = self._deferred, None
        self._measure()
        for event, arguments in deferred:
            self._enter(event, *arguments)

    def _durable(self, actions: list[Callable[[], None]]) -> None:
        for action in actions:
            action()

    async def _sweep(self, trash: list[tuple[int, int]]) -> None:
        files = self.records.files

        def removed() -> None:
            self._sweeping = None
            files.removed(trash)
            self._trash_due = len(trash) == SWEEP_FILES

        try:
            await self._environment.offload(lambda: files.remove(trash))
        except OSError as error:
            self._stop(error)
        self._enter(removed)

    def _measure(self) -> None:
        """Files and checkpoints are what grows the folder, so primaries hear of the room left after each."""
        self._space = self._disk.space()
        room = space.room_bytes(self._space)
        self._context.note_room(self._identity.osd, room)
        for connection in self._primaries:
            connection.send(Room(room))
        self._primaries.clear()

    def _housekeep(self) -> None:
        self._measure()
        self._used_bytes = self.records.used_bytes()
        # Free pages are reused anyway, and moving others to give them back slows clients.
        if not self._context.clients_busy or space.fullness(self._space) != "ok":
            self.records.database.shrink(self._environment.monotonic)
        if self._sweeping is None and self.records.files.trash():
            self._trash_due = True
            self._context.when_durable(lambda: None)

    async def _tick(self) -> None:
        while True:
            self._enter(self._housekeep)
            await asyncio.sleep(BEACON_SECONDS)
            self._peers.tick()

    def _beacon(self) -> Beacon:
        context = self._context
        self.packer.wake()
        return Beacon(
            osd=context.osd,
            boot=self._boot.boot,
            epoch=context.epoch,
            used_bytes=self._used_bytes,
            free_bytes=self._space.free_bytes,
            total_bytes=self._space.total_bytes,
            fullness=space.fullness(self._space),
            pgs=[leader.report() for leader in self.core.leaders.values()],
            copies=len(context.copies.by_pg),
            counters={**context.counters, "requests": self.core.requests.count},
            gauges=self._chores.gauges(),
            room_bytes=space.room_bytes(self._space),
            trash_seconds=space.trash_seconds(self._space),
            packing=self.packer.report(),
            features=self._boot.features,
        )
