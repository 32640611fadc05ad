"""This machine's mounts and image servers. `down` ends them first, while they can still flush."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from crushstore.host import locks
from crushstore.host.folder import Folder


@dataclass(frozen=True)
class Attachment:
    pid: int
    description: str
    lock: Path


@contextmanager
def attached(folder: Folder, description: str) -> Iterator[None]:
    """While this is open, `down` sends the process SIGTERM and waits for it to leave. Enter it after any fork."""
    path = folder.run / f"attached.{os.getpid()}.{os.urandom(4).hex()}"
    descriptor = locks.acquire(path, description)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        if descriptor is not None:
            os.close(descriptor)


def attachments(folder: Folder) -> list[Attachment]:
    found = []
    for path in sorted(folder.run.glob("attached.*")):
        if held := locks.holder(path):
            found.append(Attachment(held.pid, held.description, path))
    return found
