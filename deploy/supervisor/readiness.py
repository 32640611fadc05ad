"""Waiting until a host that has just started serves, or it is clear that it will not."""

import asyncio
import time
from contextlib import suppress

from crushstore.admin.calls import GetStatus
from crushstore.admin.status import Status
from crushstore.errors import CrushstoreError, MethodError, UnavailableError
from crushstore.host.supervisor import Daemon
from deploy.supervisor.core import Supervisor

PATIENCE_SECONDS = 60
# Once every PG serves, this host's slower OSDs get this long, so that `up` usually ends with all copies in place.
STRAGGLER_SECONDS = 10
# With an OSD that will not start, this long is enough for the others to take over if they can.
FAILOVER_SECONDS = 10
CRASHES_THAT_COUNT = 3
POLL_SECONDS = 0.03


def broken(supervisor: Supervisor) -> list[Daemon]:
    daemons = [child.describe() for child in supervisor.children.values()]
    return [daemon for daemon in daemons if daemon.state == "failed" or daemon.restarts >= CRASHES_THAT_COUNT]


def explain(supervisor: Supervisor, daemon: Daemon) -> str:
    reason = daemon.reason if daemon.name in daemon.reason else f"{daemon.name} will not start: {daemon.reason}"
    return f"{reason}\nIts log is {supervisor.folder.logs / daemon.name}.log"


def _broken_osds(supervisor: Supervisor) -> list[Daemon]:
    """A host can do without an OSD, but not without any other of its daemons."""
    failures = broken(supervisor)
    for daemon in failures:
        if not daemon.name.startswith("osd."):
            raise CrushstoreError(explain(supervisor, daemon))
    return failures


async def until_in_touch(supervisor: Supervisor, in_touch: asyncio.Event) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not in_touch.is_set():
        _broken_osds(supervisor)
        if time.monotonic() > deadline:
            raise CrushstoreError(f"no monitor answers this host. See {supervisor.folder.logs / 'supervisor.log'}")
        await asyncio.sleep(POLL_SECONDS)


def _others_are_ready(supervisor: Supervisor, status: Status) -> bool:
    """Whether this host's front ends accept requests, and its monitor counts toward the quorum."""
    host = supervisor.client.environment.host
    if "monitor" in supervisor.children and not any(each.host == host and each.votes for each in status.monitors):
        return False
    return all(child.ready.is_set() for child in supervisor.children.values() if child.program.signals_ready)


def awaits_other_hosts(supervisor: Supervisor, status: Status | None) -> bool:
    """After an outage, the first hosts to start cannot serve until more of them do."""
    config = supervisor.folder.config()
    if status is None:
        return any(monitor.host != config.host for monitor in config.monitors)
    absent = {osd.host for osd in status.osds if not osd.up} | {each.host for each in status.monitors if not each.up}
    return not status.serving and bool(absent - {config.host})


async def until_serving(supervisor: Supervisor, in_touch: asyncio.Event) -> Status | None:
    """The status at the end of the wait, which may not be serving. None if no monitor answered."""
    started = time.monotonic()
    deadline, status = started + PATIENCE_SECONDS, None
    while (now := time.monotonic()) < deadline:
        failures = _broken_osds(supervisor)
        if in_touch.is_set():
            with suppress(UnavailableError, MethodError):
                status = await supervisor.client.ask_monitor(GetStatus(), seconds=1)
        if status and not status.upgrade_is_ending and _others_are_ready(supervisor, status):
            expected = supervisor.children.keys() - {daemon.name for daemon in failures}
            if status.serving and all(osd.up for osd in status.osds if f"osd.{osd.id}" in expected):
                break
            if status.serving:
                deadline = min(deadline, now + STRAGGLER_SECONDS)
            elif failures or any(osd.stopped for osd in supervisor.folder.config().osds):
                deadline = min(deadline, now + FAILOVER_SECONDS)
        if now - started > FAILOVER_SECONDS and awaits_other_hosts(supervisor, status):
            break
        await asyncio.sleep(POLL_SECONDS)
    return status
