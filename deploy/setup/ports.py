"""The TCP ports that users reach. The supervisor holds them, so a daemon's restart refuses no connection."""

import errno
import socket
from contextlib import suppress
from typing import NamedTuple

from crushstore.errors import CrushstoreError
from crushstore.host.config import Config
from crushstore.wire.hosts import join_endpoint, split_endpoint

BACKLOG = 4096
# Offsets from the S3 port, of the ports that only a cluster of several hosts uses.
JOIN_OFFSET = 3
MONITOR_OFFSET = 4
WORKER_OFFSET = 7
FIRST_OSD_OFFSET = 10
LAST_OFFSET = 299


class Ports(NamedTuple):
    s3: socket.socket
    dashboard: socket.socket
    webhdfs: socket.socket


def listen(address: str, port: int, purpose: str) -> socket.socket:
    try:
        family = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0][0]
        return socket.create_server((address, port), family=family, backlog=BACKLOG)
    except socket.gaierror as error:
        raise CrushstoreError(f"cannot listen on {address!r}: {error.strerror}") from error
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            problem = f"port {port}, for {purpose}, is already in use on {address}"
            raise CrushstoreError(f"{problem}.\nStop what uses it, or choose other ports with --port.") from error
        if error.errno == errno.EADDRNOTAVAIL:
            problem = f"cannot listen on {address}, for {purpose}: it is not an address of this machine"
            raise CrushstoreError(f"{problem}.\nGive --listen or --host another.") from error
        raise


def open_ports(config: Config) -> Ports | None:
    if not config.gateway:
        return None
    purposes = ("S3", "the dashboard", "WebHDFS")
    return Ports(*(listen(config.listen, config.port + offset, purpose) for offset, purpose in enumerate(purposes)))


def endpoint(config: Config, offset: int) -> str:
    return join_endpoint(config.address, config.port + offset) if config.address else ""


def free_osd_endpoint(config: Config) -> str:
    if not config.address:
        return ""
    taken = {osd.endpoint for osd in config.osds}
    for offset in range(FIRST_OSD_OFFSET, LAST_OFFSET + 1):
        if endpoint(config, offset) not in taken:
            with suppress(CrushstoreError), listen(config.address, config.port + offset, "an OSD"):
                return endpoint(config, offset)
    raise CrushstoreError(f"no port up to {config.port + LAST_OFFSET} is free on {config.address} for another OSD")


def check_daemon_ports(config: Config) -> None:
    """The daemons bind these themselves. Trying first gives a clear message in place of a restart loop."""
    if not config.address:
        return
    listen(config.address, config.port + JOIN_OFFSET, "joining hosts").close()
    if config.local_monitor:
        listen(*split_endpoint(config.local_monitor.endpoint), "the monitor").close()
    if config.worker:
        listen(config.address, config.port + WORKER_OFFSET, "jobs").close()
    for osd in config.osds:
        listen(*split_endpoint(osd.endpoint), f"osd.{osd.id}").close()
