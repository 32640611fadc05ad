"""A monitor: serves the map, takes OSDs' and operators' calls, and acts on what the detector concludes."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from crushstore.admin import calls
from crushstore.admin.hosts import ListHostReports, ReportHost
from crushstore.admin.status import MonitorStatus, Status
from crushstore.encryption.calls import AddKeyName, GetMasterKey, KeepMasterKey, SetKeyring
from crushstore.environment import Environment
from crushstore.errors import BAD_CALL, OUTDATED, OUTDATED_MESSAGE, MethodError
from crushstore.placement.cluster_map import Address, ClusterMap, Fullness
from crushstore.placement.layout import Layout
from crushstore.wire.call import Call
from crushstore.wire.hosts import remote_host
from crushstore.wire.messages import Elsewhere, Failure, Message, Ping, Pong, Reply, Request, WatchMap
from crushstore.wire.network import Connection, Listener
from crushstore.wire.osd_reports import BEACON_SECONDS, Beacon, Boot, ChangeMembers, ReportFailure
from monitors import crowding, master_key
from monitors.census import current_reports
from monitors.detector import TICK_SECONDS, AwakeClock, Detector
from monitors.epochs import changes, host_changes
from monitors.epochs.committer import Change, Committer, unchanged
from monitors.epochs.transition import Proposal
from monitors.epochs.upgrade import Upgrade
from monitors.health import build_status
from monitors.host_reports import HostReports
from monitors.links import Peer, Probe
from monitors.store import MapStore

log = logging.getLogger(__name__)

# The calls that are nothing but a change to the map.
_CHANGES: dict[type[Call[Any]], Callable[[Layout, Any], Proposal]] = {
    SetKeyring: master_key.set_keyring,
    AddKeyName: master_key.add_key_name,
    calls.AddOsd: changes.add_osd,
    calls.SetWeight: changes.set_weight,
    calls.SetSetting: changes.set_setting,
    calls.BarClient: changes.bar_client,
    calls.AddMonitor: host_changes.add_monitor,
    calls.SetRack: host_changes.set_rack,
    calls.AdmitHost: host_changes.admit_host,
    calls.ExpelHost: host_changes.expel_host,
}


# Whoever is alive pings. Without a limit, maps would queue up for a frozen or vanished caller for ever.
IDLE_SECONDS = 60


@dataclass
class _Caller:
    heard_at: float = 0
    epoch: int | None = None  # The last that it was sent, if it watches the map.
    osd: tuple[int, int] | None = None  # Its id and boot, if it is an OSD.
    features: int = 0  # How many it knows.

    def lacks(self, features: tuple[str, ...]) -> bool:
        """One that does not watch the map only sends reports, and never says what it knows."""
        return self.epoch is not None and self.features < len(features)


def _refusal(number: int, error: MethodError) -> Message:
    # Another monitor may still have a quorum.
    return Elsewhere(number) if error.code == calls.NO_QUORUM else Failure(number, error.code, str(error))


class Monitor:
    def __init__(self, env: Environment, store: MapStore, address: Address) -> None:
        self._env = env
        self._store = store
        self._address = address
        self._clock = AwakeClock(env.monotonic)
        self._listener: Listener | None = None
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._connections: dict[Connection, _Caller] = {}
        self._messages = 0
        self._beacons: dict[int, Beacon] = {}
        self._peers: dict[Address, Peer] = {}
        self._upgrade = Upgrade(env.features, self._clock)
        self._wake = asyncio.Event()
        self._stuck: tuple[object, list[int]] = None, []
        self._stopped = asyncio.Event()
        self._error: BaseException | None = None
        hosts = HostReports(self._clock)
        self._keeper = master_key.Keeper(env, lambda: self.map)
        handlers: dict[type[Call[Any]], Callable[[Any], Any]] = {
            Boot: self._boot,
            Beacon: self._beacon,
            ReportFailure: self._report_failure,
            ChangeMembers: self._change_members,
            ReportHost: hosts.take,
            ListHostReports: lambda _: hosts.latest(self.map),
            GetMasterKey: self._keeper.get,
            KeepMasterKey: self._keeper.keep,
            calls.CompareNotes: self._notes,
            calls.RemoveMonitor: self._remove_monitor,
            calls.GetStatus: lambda _: self.status(),
            calls.GetEpoch: lambda _: self._commit(unchanged),
            calls.NextOsdId: self._next_osd_id,
            calls.DrainOsd: partial(self._apply_with_beacons, changes.drain_osd),
            calls.RemoveOsd: partial(self._apply_with_beacons, changes.remove_emptied_osd),
            calls.AcceptLoss: self._accept_loss,
            **{kind: partial(self._apply, change) for kind, change in _CHANGES.items()},
        }
        self._methods: dict[str, tuple[msgspec.msgpack.Decoder[Any], Callable[[Any], Any]]] = {}
        for kind, work in handlers.items():
            self.answer(kind, work)

    def answer(self, kind: type[Call[Any]], work: Callable[[Any], Any]) -> None:
        """`work` takes the call, and returns the result or something to await for it."""
        self._methods[kind.__name__] = msgspec.msgpack.Decoder(kind), work

    @property
    def layout(self) -> Layout:
        return self._committer.layout

    @property
    def map(self) -> ClusterMap:
        return self._committer.layout.map

    async def start(self, known: ClusterMap | None = None) -> None:
        """`known` is a map that was once stored. With it, the monitor serves before its store can be reached."""
        cluster_map = known or await self._store.read()
        self._detector = Detector(cluster_map, self._clock)
        self._committer = Committer(self._store, cluster_map, self._adopted, self._detector.spared)
        if known:
            self._committer.frozen = "its store has not answered yet"
        self._listener = await self._env.network.listen(self._address, self)
        chores = self._tick, self._keep_house, self._poll_peers, self._drop_idle, self._keeper.follow
        for work in (self._committer.write, self._committer.follow, *chores):
            self.spawn(work())

    async def wait(self) -> None:
        """Return once it is closed. Raise what stopped it, if it stopped by itself."""
        await self._stopped.wait()
        if self._error is not None:
            raise self._error

    def close(self) -> None:
        if self._listener is not None:
            self._listener.close()
        for connection in self._connections:
            connection.close()
        for peer in self._peers.values():
            peer.close()
        for task in list(self._tasks):
            task.cancel()
        self._stopped.set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run until the monitor closes. A failure stops the monitor."""
        task = asyncio.create_task(work)
        self._tasks[task] = None
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        del self._tasks[task]
        if not task.cancelled() and task.exception() is not None:
            # After a failed fsync or a broken invariant, the map in memory cannot be trusted.
            self._error = task.exception()
            self.close()

    def status(self) -> Status:
        status = build_status(self.layout, self._beacons, self._detector, self._monitors(), self._committer.frozen)
        if self._upgrade.is_pending(self.map):
            awaited = self._upgrade.awaited(self.map, self._beacons, self._others())
            status.problems.append(self._upgrade.problem(list(awaited)))
        status.monitor_messages = self._messages
        return status

    def _monitors(self) -> list[MonitorStatus]:
        def describe(address: Address) -> MonitorStatus:
            if address.host == self._address.host:
                return MonitorStatus(address.host, address.endpoint, True, not self._committer.frozen)
            peer = self._peers.get(address)
            return MonitorStatus(address.host, address.endpoint, bool(peer and peer.up), bool(peer and peer.votes))

        return [describe(address) for address in self.map.monitors]

    def _others(self) -> dict[str, calls.Notes | None]:
        others = [address for address in self.map.monitors if address.host != self._address.host]
        return {address.host: self._peers[address].notes if address in self._peers else None for address in others}

    # Connections.

    def received(self, connection: Connection, messages: list[Message]) -> None:
        if self._stopped.is_set():
            connection.close()
            return
        caller = self._connections.setdefault(connection, _Caller())
        caller.heard_at = self._clock()
        self._messages += len(messages)
        for message in messages:
            if isinstance(message, Request):
                self._request(connection, message)
            elif isinstance(message, WatchMap):
                caller.epoch = message.epoch
                self._send_map(connection)
            elif isinstance(message, Ping):
                caller.features = max(caller.features, message.features)
                connection.send(Pong())

    def closed(self, connection: Connection) -> None:
        caller = self._connections.pop(connection, None)
        if caller is None or caller.osd is None:
            return
        osd, boot = caller.osd
        if self._detector.is_current(osd, boot) and self.map.osds[osd].up:
            Probe(self._env.network, self.map.osds[osd].address, partial(self._refused, osd, boot))

    def _send_map(self, connection: Connection) -> None:
        caller = self._connections[connection]
        if caller.epoch is not None and caller.epoch < self.map.epoch:
            connection.send(self._committer.history.news(caller.epoch if caller.features else 0))
            caller.epoch = self.map.epoch

    def _adopted(self, before: Layout, after: Layout) -> None:
        self._detector.observe(after.map)
        self._beacons = {osd: beacon for osd, beacon in self._beacons.items() if osd in after.map.osds}
        for connection in self._connections:
            self._send_map(connection)
        log.info("epoch %d: %s", after.map.epoch, changes.describe(before.map, after.map))

    def _request(self, connection: Connection, request: Request) -> None:
        try:
            if request.method not in self._methods:
                raise MethodError(BAD_CALL, f"the monitor has no method {request.method!r}. Is it an older release?")
            decoder, work = self._methods[request.method]
            try:
                call = decoder.decode(request.arguments)
            except msgspec.DecodeError as error:
                raise MethodError(BAD_CALL, f"bad arguments for {request.method}: {error}") from error
            if not isinstance(call, Boot) and self._connections[connection].lacks(self.map.features):
                raise MethodError(OUTDATED, OUTDATED_MESSAGE)
            if caller := remote_host(connection):
                host_changes.check_caller(self.map, call, caller)
            if isinstance(call, Boot | Beacon):
                self._connections[connection].osd = call.osd, call.boot
            result = work(call)
        except MethodError as error:
            connection.send(_refusal(request.number, error))
            return
        if isinstance(result, Awaitable):
            self.spawn(self._answer_later(connection, request.number, result))
        else:
            connection.send(Reply(request.number, msgspec.Raw(msgspec.msgpack.encode(result))))

    async def _answer_later(self, connection: Connection, number: int, result: Awaitable[object]) -> None:
        try:
            connection.send(Reply(number, msgspec.Raw(msgspec.msgpack.encode(await result))))
        except MethodError as error:
            connection.send(_refusal(number, error))

    # Calls.

    def _commit(self, change: Change) -> Awaitable[int]:
        return self._committer.commit(change)

    def _apply(self, change: Callable[[Layout, Any], Proposal], call: Call[Any]) -> Awaitable[int]:
        return self._commit(lambda layout: change(layout, call))

    def _boot(self, call: Boot) -> Awaitable[int]:
        def boot(layout: Layout) -> Proposal:
            proposal = changes.boot(layout, call)
            delay = self._detector.damping_seconds(layout.map.osds[call.osd], call.boot)
            if delay and not changes.is_needed(layout, call.osd):
                raise MethodError(calls.DAMPED, f"osd.{call.osd} keeps failing, so it stays down for {delay:.1f} s")
            return proposal

        return self._committer.commit(boot, Boot)

    def _beacon(self, call: Beacon) -> None:
        if self._detector.is_current(call.osd, call.boot):
            self._detector.heard(call.osd, call.boot)
            self._beacons[call.osd] = call

    def _notes(self, call: calls.CompareNotes) -> calls.Notes:
        upgrade = len(self._env.features), self._upgrade.older_hosts, self._upgrade.settled
        return calls.Notes(self._detector.list_heard(), not self._committer.frozen, *upgrade)

    def _report_failure(self, call: ReportFailure) -> None:
        self._detector.report(call)
        if call.refused:
            self._wake.set()

    def _refused(self, osd: int, boot: int) -> None:
        self._detector.refused(osd, boot)
        self._wake.set()

    async def _change_members(self, call: ChangeMembers) -> None:
        await self._committer.commit(lambda layout: changes.change_members(layout, call), ChangeMembers)

    async def _next_osd_id(self, call: calls.NextOsdId) -> int:
        await self._commit(unchanged)
        return self.map.next_osd

    def _apply_with_beacons(self, change: Callable[[Layout, Any, Any], Proposal], call: Call[Any]) -> Awaitable[int]:
        return self._commit(lambda layout: change(layout, call, self._beacons))

    def _remove_monitor(self, call: calls.RemoveMonitor) -> Awaitable[int]:
        voting = [monitor.host for monitor in self._monitors() if monitor.votes]
        return self._commit(lambda layout: host_changes.remove_monitor(layout, call, voting))

    async def _accept_loss(self, call: calls.AcceptLoss) -> int:
        await self._apply(changes.give_up_members, call)
        return await self._apply(changes.accept_loss, call)

    # Background work.

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._clock.tick()
            self._detector.tick()
            if self._upgrade.is_pending(self.map):
                older = [link for link, caller in self._connections.items() if caller.lacks(self._env.features)]
                self._upgrade.observe({remote_host(link) or self._address.host for link in older})
            if self._committer.frozen and sum(each.up for each in self._monitors()) * 2 <= len(self.map.monitors):
                # What was concluded while cut off must not be acted on when the quorum comes back.
                self._detector.extend_grace()
            self._wake.set()

    async def _drop_idle(self) -> None:
        while True:
            await asyncio.sleep(IDLE_SECONDS / 4)
            for connection, caller in list(self._connections.items()):
                if self._clock() - caller.heard_at > IDLE_SECONDS:
                    del self._connections[connection]
                    connection.close()

    async def _poll_peers(self) -> None:
        while True:
            others = [monitor for monitor in self.map.monitors if monitor.host != self._address.host]
            for gone in [address for address in self._peers if address not in others]:
                self._peers.pop(gone).close()
            for address in others:
                if address not in self._peers:
                    self._peers[address] = Peer(self._env, address, self._detector, self._committer, self._clock)
                self._peers[address].poll()
            await asyncio.sleep(BEACON_SECONDS)

    async def _keep_house(self) -> None:
        # Each verdict is reached afresh when its turn comes, since the map may have moved on by then.
        duties: list[tuple[Callable[[], object], Change]] = [
            (self._detector.failed, lambda layout: changes.mark_down(layout, self._detector.failed())),
            (self._detector.overdue, lambda layout: changes.mark_out(layout, self._detector.overdue())),
            (self._new_fullness, lambda layout: changes.set_fullness(layout, self._new_fullness())),
            (
                lambda: self._trash_seconds() != self.map.trash_seconds,
                lambda layout: Proposal(replace(layout.map, trash_seconds=self._trash_seconds())),
            ),
            (self._to_review, lambda layout: Proposal(layout.map, review=self._to_review(layout))),
            (lambda: changes.can_raise_min_copies(self.layout), changes.raise_min_copies),
            (self._moved, lambda layout: host_changes.move_monitor(layout, self._address)),
            (
                lambda: self._upgrade.is_due(self.map, self._beacons, self._others()),
                lambda layout: self._upgrade.turn_on(layout, self._beacons, self._others()),
            ),
        ]
        while True:
            await self._wake.wait()
            self._wake.clear()
            for is_due, change in duties:
                if is_due():
                    with contextlib.suppress(MethodError):
                        await self._commit(change)

    def _moved(self) -> bool:
        return any(monitor.host == self._address.host and monitor != self._address for monitor in self.map.monitors)

    def _heard(self) -> set[int]:
        """A monitor that has stopped hearing an OSD must not undo what the others copy."""
        return {osd for osd, _, age_seconds in self._detector.list_heard() if age_seconds < 2 * BEACON_SECONDS}

    def _trash_seconds(self) -> int:
        heard, inside = self._heard(), {osd.id for osd in self.map.osds.values() if osd.up and osd.inside}
        seconds = crowding.trash_seconds([self._beacons[osd] for osd in heard & inside if osd in self._beacons])
        return seconds if inside <= heard else min(seconds, self.map.trash_seconds)

    def _new_fullness(self) -> dict[int, Fullness]:
        heard, osds = self._heard(), self.map.osds
        return {o: b.fullness for o, b in self._beacons.items() if o in heard and b.fullness != osds[o].fullness}

    def _to_review(self, layout: Layout | None = None) -> set[int]:
        """PGs that wait for a down member whose grace is over, and healthy ones that are only out of order."""
        layout = layout or self.layout
        key = layout, self._detector.spared()
        if self._stuck[0] != key:
            self._stuck = key, changes.stuck_pgs(*key)
        if not self._stuck[1]:
            return set()
        # A primary that distrusts its copy goes last, and stays there until the new one has made the copies equal.
        reports = current_reports(layout, self._beacons)
        osds = layout.map.osds
        return {
            pg
            for pg in self._stuck[1]
            if not all(osds[osd].up for osd in layout.members(pg)) or (pg in reports and reports[pg].state == "active")
        }
