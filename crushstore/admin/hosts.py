"""What each host knows of its own daemons. It goes through the monitors, so that any manager sees every host."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from crushstore.host.folder import Folder
from crushstore.host.gateway_counters import GatewayCounters, read_counters
from crushstore.host.supervisor import NAME, Daemon
from crushstore.wire.call import Call

REPORT_SECONDS = 2.0
SILENCE_SECONDS = 10.0


class Process(msgspec.Struct):
    daemon: Daemon
    cpu_seconds: float = 0
    resident_bytes: int = 0


class HostReport(msgspec.Struct):
    host: str
    processes: list[Process]
    gateways: list[GatewayCounters]
    silent: bool = False  # The host has stopped reporting, so nothing is known of its daemons.


class ReportHost(Call[None]):
    """From a supervisor to every monitor, each `REPORT_SECONDS`, once the cluster is open to other hosts."""

    report: HostReport


class ListHostReports(Call[list[HostReport]]):
    pass


def _measure(daemon: Daemon) -> Process:
    if daemon.pid is not None:
        with suppress(OSError):  # It has just exited.
            # proc(5) counts from the pid, so utime, stime and rss are its fields 14, 15 and 24.
            fields = Path(f"/proc/{daemon.pid}/stat").read_bytes().rpartition(b") ")[2].split()
            ticks, pages = int(fields[11]) + int(fields[12]), int(fields[21])
            return Process(daemon, ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE"))
    return Process(daemon)


def local_report(folder: Folder, host: str, daemons: list[Daemon]) -> HostReport:
    pids = {daemon.pid for daemon in daemons}
    gateways = [counters for counters in read_counters(folder) if counters.pid in pids]
    supervisor = Daemon(NAME, folder.supervisor_pid(), "running")
    return HostReport(host, [_measure(daemon) for daemon in (supervisor, *daemons)], gateways)
