"""A supervisor takes new code by becoming a new program in the same process, so its daemons, ports and locks stay."""

import asyncio
import os
import signal
import subprocess
import sys
from typing import NoReturn

import msgspec

from crushstore.errors import CrushstoreError
from crushstore.host.folder import Folder
from deploy.supervisor.child import Bequest

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
CHECK_SECONDS = 60
VARIABLE = "CRUSHSTORE_HANDOVER"


class Handover(msgspec.Struct):
    """One release writes this and the next reads it, so it may only gain fields that have defaults."""

    supervisor_lock: int
    daemons_lock: int
    ports: list[int]
    children: dict[str, Bequest]


def _command(folder: Folder) -> list[str]:
    return [sys.executable, "-P", "-m", "deploy.successor", "--dir", str(folder.path)]


def _environment(handover: Handover) -> dict[str, str]:
    return os.environ | {VARIABLE: msgspec.json.encode(handover).decode()}


async def rehearse(folder: Folder, handover: Handover) -> None:
    """A successor that failed to start would take every daemon with it."""
    command, environment = [*_command(folder), "--rehearse"], _environment(handover)
    try:
        done = await asyncio.to_thread(
            subprocess.run, command, env=environment, capture_output=True, text=True, timeout=CHECK_SECONDS
        )
        if done.returncode == 0:
            return
        reason = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = str(error)
    raise CrushstoreError(f"the installed release does not start, so the old supervisor goes on: {reason}")


def hand_over(folder: Folder, handover: Handover) -> NoReturn:
    outputs = [child.output for child in handover.children.values()]
    for descriptor in (handover.supervisor_lock, handover.daemons_lock, *handover.ports, *outputs):
        os.set_inheritable(descriptor, True)
    # They wait until the successor can stop the daemons in order.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        os.execve(sys.executable, _command(folder), _environment(handover))
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
