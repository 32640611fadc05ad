"""Moving to the background once start-up has worked, so that a failure still reaches the terminal."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def fork(stray_output: Path) -> Callable[[int], None]:
    """Returns, in the child, a function that lets the parent exit with a code. Call this before any thread starts."""
    reader, writer = os.pipe()
    sys.stdout.flush()
    if child := os.fork():
        os.close(writer)
        signal.signal(signal.SIGTERM, lambda *_: os.kill(child, signal.SIGTERM))
        signal.signal(signal.SIGINT, lambda *_: os.kill(child, signal.SIGTERM))
        code = os.read(reader, 1)
        os._exit(code[0] if code else abs(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) or 1)
    os.close(reader)
    os.setsid()

    def release_parent(code: int) -> None:
        with suppress(BrokenPipeError):
            sys.stdout.flush()
        with open(os.devnull) as nothing, stray_output.open("a") as log:
            os.dup2(nothing.fileno(), 0)
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        os.chdir("/")
        with suppress(BrokenPipeError):
            os.write(writer, bytes([code]))
        os.close(writer)

    return release_parent
