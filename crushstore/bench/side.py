"""What the comparison needs of each system."""

import socket
import subprocess
from contextlib import ExitStack, suppress
from typing import Literal, NamedTuple, Protocol

import msgspec

from crushstore.errors import CrushstoreError

FILES_IN_A_FOLDER = 1000
PROBE_SECONDS = 2.0
PORTS = 40

# "probe" reads for `PROBE_SECONDS`, and counts the reads that end.
Operation = Literal["create", "read", "stat", "list", "delete", "probe"]


class Load(NamedTuple):
    files: int
    file_bytes: int
    concurrency: int


class Timing(msgspec.Struct):
    calls: int
    seconds: float
    p50_ms: float = 0
    p99_ms: float = 0


class Head(Protocol):
    """The NameNode or the monitor, of a system that the comparison started and so may stop."""

    pid: int

    def memory_bytes(self) -> int: ...

    def requests(self) -> int: ...


class Side(Protocol):
    name: str
    version: str
    head: Head | None

    def run(self, operation: Operation, load: Load) -> Timing: ...


def output_of(*command: object, failure: str) -> str:
    done = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise CrushstoreError(f"{failure}: {(done.stderr or done.stdout).strip()[-600:]}")
    return done.stdout


def free_ports(start: int) -> int:
    """The first of `PORTS` free ports in a row."""
    for first in range(start, 65000, PORTS):
        with suppress(OSError), ExitStack() as sockets:
            for port in range(first, first + PORTS):
                sockets.enter_context(socket.create_server(("127.0.0.1", port)))
            return first
    raise CrushstoreError(f"no {PORTS} ports in a row are free from {start} up")
