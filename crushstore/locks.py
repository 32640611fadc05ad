"""Pid files that cannot go stale: a pid counts only while its process holds the file's lock."""

import fcntl
import os
import struct
from pathlib import Path

# struct flock: type, whence, start, length, pid.
_FLOCK = struct.Struct("hhqqi4x")
_WHOLE_FILE = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


def acquire(path: Path) -> int | None:
    """Lock the file and write our pid in it. Returns the descriptor that holds the lock, or None if it is taken."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _WHOLE_FILE)
    except BlockingIOError:
        os.close(descriptor)
        return None
    pid = f"{os.getpid()}\n".encode()
    os.pwrite(descriptor, pid, 0)
    os.ftruncate(descriptor, len(pid))
    return descriptor


def holder(path: Path) -> int | None:
    """The pid of the process that holds the lock, or None. Asking never takes the lock, so it disturbs nobody."""
    try:
        file = path.open("rb", buffering=0)
    except FileNotFoundError:
        return None
    with file:
        if _FLOCK.unpack(fcntl.fcntl(file, fcntl.F_OFD_GETLK, _WHOLE_FILE))[0] == fcntl.F_UNLCK:
            return None
        first_line = file.readline().strip()
        return int(first_line) if first_line.isdigit() else None
