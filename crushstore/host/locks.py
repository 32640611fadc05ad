"""Pid files that cannot go stale: a pid counts only while its process holds the file's lock."""

import fcntl
import os
import struct
from pathlib import Path
from typing import NamedTuple

# struct flock: type, whence, start, length, pid.
_FLOCK = struct.Struct("hhqqi4x")
_WHOLE_FILE = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


class Holder(NamedTuple):
    pid: int
    description: str


def acquire(path: Path, description: str = "") -> int | None:
    """Lock the file and write our pid in it. Returns the descriptor that holds the lock, or None if it is taken."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _WHOLE_FILE)
    except BlockingIOError:
        os.close(descriptor)
        return None
    content = os.fsencode(f"{os.getpid()}\n{description}")
    os.pwrite(descriptor, content, 0)
    os.ftruncate(descriptor, len(content))
    return descriptor


def holder(path: Path) -> Holder | None:
    """Who holds the lock. Asking never takes the lock, so it disturbs nobody."""
    try:
        file = path.open("rb", buffering=0)
    except FileNotFoundError:
        return None
    with file:
        if _FLOCK.unpack(fcntl.fcntl(file, fcntl.F_OFD_GETLK, _WHOLE_FILE))[0] == fcntl.F_UNLCK:
            return None
        pid, _, description = os.fsdecode(file.read()).partition("\n")
        return Holder(int(pid), description) if pid.isdigit() else None
