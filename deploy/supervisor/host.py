"""The life of the supervisor's process: take the folder, start the daemons, say so, and stop them on a signal."""

import asyncio
import logging
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import uvloop

from crushstore.admin.calls import SetRack
from crushstore.admin.status import Status
from crushstore.cli.console.output import note
from crushstore.errors import CrushstoreError, MethodError, UnavailableError
from crushstore.folder import new_client
from crushstore.host import detach, locks
from crushstore.host import supervisor as orders
from crushstore.host.config import Config
from crushstore.host.folder import Folder
from crushstore.placement.cluster_map import Address
from deploy.setup import create, ports
from deploy.supervisor import banner, readiness, reporting, runner, shutdown
from deploy.supervisor.core import Supervisor
from deploy.supervisor.handover import STOP_SIGNALS, Handover
from deploy.supervisor.logs import rotating_handler

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    folder: Folder
    # Reads or makes the config, and changes nothing.
    plan: Callable[[], Config]
    detached: bool
    # Runs once the folder and the ports are ours.
    store: Callable[[Folder, Config], object] = create.store
    new_osds: Sequence[Path] = ()


def _already_running(folder: Folder) -> CrushstoreError:
    return CrushstoreError(
        f"the cluster in {folder.path} is already running, as pid {folder.supervisor_pid()}.\n"
        "To see it, run: crushstore status. To stop it, run: crushstore down"
    )


def run(start: Start) -> int:
    folder = start.folder
    if folder.path.is_dir() and folder.supervisor_pid():
        raise _already_running(folder)
    # A refusal of the options must leave no folder behind.
    start.plan()
    release_parent = detach.fork(folder.logs / "supervisor.log") if start.detached else None
    folder.make_private_folders()
    supervisor_lock = locks.acquire(folder.supervisor_lock)
    if supervisor_lock is None:
        raise _already_running(folder)
    _open_log(folder)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    uvloop.run(shutdown.daemons_gone(folder))
    daemons_lock = locks.acquire(folder.run / shutdown.DAEMONS_LOCK)
    if daemons_lock is None:
        raise CrushstoreError(f"a daemon from the last run of {folder.path} has not died. Is one of its disks hanging?")
    config = start.plan()
    listening = ports.open_ports(config)
    ports.check_daemon_ports(config)
    start.store(folder, config)
    held = Handover(supervisor_lock, daemons_lock, [port.fileno() for port in listening or ()], {})
    uvloop.run(_Host(folder, listening, held, start, release_parent).serve())
    return 0


def resume(folder: Folder, held: Handover) -> None:
    """Go on from where the last supervisor in this process left off."""
    _open_log(folder)
    listening = ports.Ports(*(socket.socket(fileno=port) for port in held.ports)) if held.ports else None
    uvloop.run(_Host(folder, listening, held).serve())


def _open_log(folder: Folder) -> None:
    logging.basicConfig(level=logging.INFO, handlers=[rotating_handler(folder.logs / "supervisor.log")])


class _Host:
    def __init__(
        self,
        folder: Folder,
        listening: ports.Ports | None,
        held: Handover,
        start: Start | None = None,
        release: Callable[[int], None] | None = None,
    ) -> None:
        self._start = start
        self._folder = folder
        self._listening = listening
        self._held = held
        self._release_parent = release
        # Taken away, or etcd would report in our place.
        self._systemd_socket = os.environ.pop("NOTIFY_SOCKET", "")

    async def serve(self) -> None:
        if self._start:
            await self._prepare_certificate()
        client = new_client(self._folder)
        supervisor = Supervisor(self._folder, client, self._listening, self._held)
        address = Address(client.environment.host, orders.SOCKET)
        listener = await client.environment.network.listen(address, supervisor)
        working = asyncio.create_task(self._work(supervisor))
        for number in STOP_SIGNALS:
            # Under nohup, a hang-up must stay ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, working.cancel)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        try:
            with suppress(asyncio.CancelledError):
                await working
        finally:
            supervisor.may_hand_over = False
            log.info("stopping")
            await shutdown.end_attachments(self._folder, shutdown.FLUSH_SECONDS)
            listener.close()
            await supervisor.stop()
            client.close()
            log.info("stopped")

    async def _prepare_certificate(self) -> None:
        config = self._folder.config()
        if not config.uses_own_certificate:
            return
        from deploy.supervisor.membership import ensure_certificate

        try:
            await ensure_certificate(self._folder, config)
        except CrushstoreError as error:
            note(f"warning: {error}")

    async def _work(self, supervisor: Supervisor) -> None:
        await supervisor.obey(orders.Reload())
        async with asyncio.TaskGroup() as tasks:
            in_touch = asyncio.Event()
            tasks.create_task(self._keep_in_touch(supervisor, in_touch))
            if self._folder.config().address:
                tasks.create_task(reporting.keep_reporting(supervisor, in_touch))
            tasks.create_task(self._follow_rack(supervisor, in_touch))
            tasks.create_task(runner.start_when_wanted(supervisor, in_touch))
            if self._start:
                await self._come_up(supervisor, in_touch, self._start.new_osds)
            supervisor.may_hand_over = True
            await asyncio.Event().wait()

    async def _come_up(self, supervisor: Supervisor, in_touch: asyncio.Event, new_osds: Sequence[Path]) -> None:
        if new_osds:
            await readiness.until_in_touch(supervisor, in_touch)
        for path in new_osds:
            await supervisor.obey(orders.AddOsd(str(path), None))
        started = await self._announce(supervisor, await readiness.until_serving(supervisor, in_touch))
        _tell_systemd(self._systemd_socket)
        if self._release_parent:
            self._release_parent(0 if started else 1)

    async def _keep_in_touch(self, supervisor: Supervisor, in_touch: asyncio.Event) -> None:
        await supervisor.client.start(patient=True)
        if self._folder.config().uses_own_certificate:
            from deploy.supervisor.membership import Membership

            await Membership(supervisor).run(in_touch)
        in_touch.set()

    async def _follow_rack(self, supervisor: Supervisor, in_touch: asyncio.Event) -> None:
        await in_touch.wait()
        config, client = self._folder.config(), supervisor.client
        while any(osd.host == config.host and osd.rack != config.rack for osd in client.map.osds.values()):
            try:
                await client.ask_monitor(SetRack(config.host, config.rack))
            except UnavailableError:
                continue
            except MethodError as error:
                note(f"warning: this host stays in its old rack: {error}")
            return

    async def _admin_key_file(self, supervisor: Supervisor) -> Path:
        # Imported here so that the daemons need not wait for it.
        from crushstore.host.curl_key import save_curl_key
        from crushstore.namespace.api import Namespace

        admin = await Namespace(supervisor.client).users.admin()
        return save_curl_key(self._folder, admin.access_key, admin.secret_key)

    async def _announce(self, supervisor: Supervisor, status: Status | None) -> bool:
        for daemon in readiness.broken(supervisor):
            note(f"warning: {readiness.explain(supervisor, daemon)}")
        if readiness.awaits_other_hosts(supervisor, status):
            note("warning: this host is up, and serves once enough of the others are.\nSee: crushstore status")
            return True
        if status is None or not status.serving:
            # It stays up: mending it takes commands that need it running, or hosts that are still to come.
            why = f"{status.pgs.total - status.pgs.serving} of its PGs do not serve" if status else "no monitor answers"
            note(f"error: this host is up, but {why}.\nFor the cause and what to do, run: crushstore status")
            return False
        lines = banner.summary(self._folder, status)
        if self._listening:
            try:
                lines += ["", *banner.curl_lines(self._folder, await self._admin_key_file(supervisor))]
            except (CrushstoreError, OSError) as error:
                note(f"warning: the admin's key is not at hand: {error}")
        with suppress(BrokenPipeError):
            print(*lines, "", "ready", sep="\n", flush=True)
        if not self._release_parent and sys.stderr.isatty():
            note("Ctrl-C stops the cluster, and the data stays. With --detach it runs in the background.")
        return True


def _tell_systemd(path: str) -> None:
    if path:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
            notify.sendto(b"READY=1", f"\0{path[1:]}" if path.startswith("@") else path)
