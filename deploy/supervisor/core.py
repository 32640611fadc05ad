"""Keeps this host's daemons as its config says, and takes orders on a Unix socket."""

import asyncio
import logging
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crushstore.client import Client
from crushstore.errors import CrushstoreError
from crushstore.host import supervisor as orders
from crushstore.host.config import LocalOsd
from crushstore.host.folder import Folder
from crushstore.host.supervisor import Daemon
from crushstore.wire.messages import Failure, Message, Reply, Request
from crushstore.wire.network import Connection
from deploy.setup import disks
from deploy.setup.ports import Ports
from deploy.supervisor import handover
from deploy.supervisor.child import STOP_SECONDS, Bequest, Child, Program
from deploy.supervisor.handover import Handover
from deploy.supervisor.logs import daemon_log
from deploy.supervisor.programs import STOP_ORDER, programs

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, folder: Folder, client: Client, ports: Ports | None, held: Handover) -> None:
        self.folder = folder
        self.client = client
        self.children: dict[str, Child] = {}
        # Not while `up` or systemd waits for word that a successor would not send, nor once a stop has begun.
        self.may_hand_over = False
        self._ports = ports
        self._held = held
        self._logs: dict[str, logging.Logger] = {}
        # Orders that change anything take turns, and none runs once `stop` has had its turn.
        self._turn = asyncio.Lock()
        self._stopped = False
        self._answering: set[asyncio.Task[None]] = set()
        # An inherited daemon passes for what this release would start, so that none is replaced before its turn.
        wanted = programs(folder, folder.config(), ports)
        for name, bequest in held.children.items():
            self.children[name] = self._start(name, wanted.get(name, Program(())), bequest)

    def daemons(self) -> list[Daemon]:
        stopped = [Daemon(f"osd.{osd.id}", None, "stopped") for osd in self.folder.config().osds if osd.stopped]
        children = [child.describe() for child in self.children.values()]
        return [daemon for daemon in children if daemon.state != "idle"] + stopped

    async def reconcile(self) -> None:
        wanted = programs(self.folder, self.folder.config(), self._ports)
        for name in [name for name in self.children if name not in wanted]:
            await self.children.pop(name).stop()
        for name, program in wanted.items():
            if name not in self.children:
                self.children[name] = self._start(name, program)
            elif self.children[name].program != program:
                await self._replace(name, program)

    async def stop(self) -> None:
        for task in self._answering:
            task.cancel()
        async with self._turn:
            self._stopped = True
            for kind in STOP_ORDER:
                names = [name for name in self.children if name.partition(".")[0] == kind]
                await asyncio.gather(*(self.children[name].stop() for name in names))

    def _start(self, name: str, program: Program, bequest: Bequest | None = None) -> Child:
        if name not in self._logs:
            self._logs[name] = daemon_log(self.folder.logs, name)
        return Child(name, program, self._logs[name], self._held.daemons_lock, bequest)

    def _handover(self) -> Handover:
        running = {name: bequest for name, child in self.children.items() if (bequest := child.bequest())}
        return replace(self._held, children=running)

    async def _replace(self, name: str, program: Program) -> None:
        old = self.children[name]
        if not program.signals_ready:
            await old.stop()
            self.children[name] = self._start(name, program)
            return
        new = self._start(name, program)
        try:
            await asyncio.wait_for(new.ready.wait(), STOP_SECONDS)
        except TimeoutError:
            reason = new.describe().reason or "it took too long"
            raise CrushstoreError(f"the new {name} did not start, so the old one goes on: {reason}") from None
        finally:
            self.children[name], unwanted = (new, old) if new.ready.is_set() else (old, new)
            await unwanted.stop()

    def received(self, connection: Connection, messages: list[Message]) -> None:
        for request in messages:
            if isinstance(request, Request):
                task = asyncio.create_task(self._answer(connection, request))
                self._answering.add(task)
                task.add_done_callback(self._answering.discard)

    def closed(self, connection: Connection) -> None:
        pass

    async def _answer(self, connection: Connection, request: Request) -> None:
        try:
            result = await self.obey(msgspec.msgpack.decode(request.arguments, type=orders.Order))
            connection.send(Reply(request.number, msgspec.Raw(msgspec.msgpack.encode(result))))
        except Exception as error:
            log.warning("an order failed: %s", error, exc_info=not isinstance(error, CrushstoreError))
            connection.send(Failure(request.number, "Refused", str(error)))

    async def obey(self, order: orders.Order) -> object:
        if isinstance(order, orders.ListDaemons):
            return self.daemons()
        async with self._turn:
            if self._stopped:
                raise self.folder.not_running()
            result = None
            match order:
                case orders.AddOsd(path, weight):
                    osd = await disks.add_osd(self.folder, self.client, None if path is None else Path(path), weight)
                    self._save_osd(osd.id, osd)
                    result = osd.id
                case orders.SetOsdStopped(osd_id, stopped):
                    self._save_osd(osd_id, replace(self._osd(osd_id), stopped=stopped))
                    child = self.children.get(f"osd.{osd_id}")
                    if child and child.describe().state != "running":
                        await self.children.pop(child.name).stop()
                case orders.ForgetOsd(osd_id):
                    self._save_osd(osd_id, None)
                case orders.Restart(orders.NAME):
                    await handover.rehearse(self.folder, self._handover())
                    if not self.may_hand_over:
                        raise CrushstoreError("this host is still starting, or is stopping.\nTry again in a moment.")
                    log.info("handing over to a new supervisor")
                    handover.hand_over(self.folder, self._handover())
                case orders.Restart(name):
                    if name not in self.children:
                        raise CrushstoreError(f"no daemon named {name!r} runs on this host")
                    await self._replace(name, self.children[name].program)
            await self.reconcile()
            return result

    def _osd(self, osd_id: int) -> LocalOsd:
        osds = self.folder.config().osds
        for osd in osds:
            if osd.id == osd_id:
                return osd
        here = ", ".join(str(osd.id) for osd in osds) or "none"
        raise CrushstoreError(f"osd.{osd_id} is not on this host. The OSDs here are: {here}")

    def _save_osd(self, osd_id: int, osd: LocalOsd | None) -> None:
        config = self.folder.config()
        osds = [other for other in config.osds if other.id != osd_id] + ([osd] if osd else [])
        self.folder.save_config(replace(config, osds=tuple(sorted(osds, key=lambda each: each.id))))
