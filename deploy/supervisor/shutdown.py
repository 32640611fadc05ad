"""Ending this machine's mounts, image servers and supervisor."""

import asyncio
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from crushstore.errors import CrushstoreError
from crushstore.host import locks
from crushstore.host.attachments import Attachment, attachments
from crushstore.host.folder import Folder

FLUSH_SECONDS = 60
FORCED_FLUSH_SECONDS = 5
SUPERVISOR_SECONDS = 150
DAEMONS_LOCK = "daemons.lock"


async def _until(done: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.02)
    return True


def _send(pid: int, *numbers: int) -> None:
    with suppress(ProcessLookupError):
        for number in numbers:
            os.kill(pid, number)


async def end_attachments(folder: Folder, seconds: float) -> list[Attachment]:
    """Ask each to flush and leave. Returns those that have not."""
    for attachment in attachments(folder):
        _send(attachment.pid, signal.SIGTERM, signal.SIGCONT)
    await _until(lambda: not attachments(folder), seconds)
    return attachments(folder)


async def daemons_gone(folder: Folder) -> bool:
    """Every daemon inherits one lock, so it is free only once the last of them has died."""
    return await _until(lambda: locks.holder(folder.run / DAEMONS_LOCK) is None, 10)


async def stop_host(folder: Folder, *, force: bool) -> bool:
    """Returns whether the supervisor was running."""
    for stuck in await end_attachments(folder, FORCED_FLUSH_SECONDS if force else FLUSH_SECONDS):
        if not force:
            raise CrushstoreError(
                f"{stuck.description} (pid {stuck.pid}) has not ended, so the cluster goes on.\n"
                "To kill it and lose what it has not flushed, add --force."
            )
        _send(stuck.pid, signal.SIGKILL)
    pid = folder.supervisor_pid()
    if pid is None:
        return False
    _send(pid, signal.SIGTERM, signal.SIGCONT)
    if not await _until(lambda: folder.supervisor_pid() != pid, SUPERVISOR_SECONDS):
        _send(pid, signal.SIGKILL)
        if not await daemons_gone(folder):
            raise CrushstoreError("a daemon survives SIGKILL. Is one of its disks hanging?")
    return True
