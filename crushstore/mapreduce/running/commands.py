"""Runs a shell command as a step: blocks go to its stdin, and come from its stdout."""

import fcntl
import os
import re
import selectors
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path

from crushstore.mapreduce.connection import joined
from crushstore.mapreduce.job import JobError
from crushstore.mapreduce.running import shell
from crushstore.mapreduce.running.attempt import Attempt
from crushstore.mapreduce.running.lines import whole_lines

PIPE_BYTES = 1 << 20
WRITE_BYTES = 256 << 10
STDERR_TAIL_BYTES = 2000
CHECK_SECONDS = 0.25

_REPORT = re.compile(rb"^reporter:(?:counter:([^,\n]*),([^\n]*),[ \t]*([-+]?\d{1,19})[ \t\r]*|status:[^\n]*)\n", re.M)
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\n\t"}


class CommandError(Exception):
    def __init__(self, status: int, stderr: bytes) -> None:
        self.status = status
        self.stderr = stderr

    def explain(self, role: str, command: str, place: str) -> JobError:
        ending = f"exit code {self.status}" if self.status > 0 else f"signal {-self.status}"
        lines = [f"the {role} `{command}` failed with {ending} on {place}"]
        if tail := self.stderr.decode(errors="backslashreplace").rstrip("\n").translate(_CONTROLS):
            lines += ["The end of its stderr:", tail]
        if self.status == 127 or b"No such file" in self.stderr:
            lines.append("A task runs in a folder of its own. Ship a script with --file, saved with LF line ends.")
        return JobError("\n".join(lines))


class _Stderr:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._tail = b""
        self._unfinished = b""

    def feed(self, data: bytes) -> None:
        lines, newline, rest = (self._unfinished + data).rpartition(b"\n")
        self._unfinished = rest[-STDERR_TAIL_BYTES:]
        self._tail = (self._tail + _REPORT.sub(self._report, lines + newline))[-STDERR_TAIL_BYTES:]

    def _report(self, match: re.Match[bytes]) -> bytes:
        if match[3]:
            group, name = (text.decode(errors="backslashreplace").strip() for text in match.group(1, 2))
            self._attempt.count(group, name, int(match[3]))
        return b""

    def finish(self) -> bytes:
        self.feed(b"\n")
        return self._tail


def run_command(
    command: str, blocks: Iterable[bytes], attempt: Attempt, folder: Path, environment: Mapping[str, str]
) -> Iterator[bytes]:
    with tempfile.TemporaryFile() as statuses:
        output = _pump(command, blocks, attempt, folder, environment, statuses.fileno())
        with closing(output):
            yield from whole_lines(output, f"the output of `{command}`")


def _pump(
    command: str, blocks: Iterable[bytes], attempt: Attempt, folder: Path, environment: Mapping[str, str], statuses: int
) -> Generator[bytes]:
    pipe = subprocess.PIPE
    stderr = _Stderr(attempt)
    source, unsent = joined(blocks, WRITE_BYTES), memoryview(b"")
    process = subprocess.Popen(
        shell.arguments(command, statuses),
        executable=shutil.which("bash"),
        pass_fds=[statuses],
        bufsize=0,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        cwd=folder,
        env=environment,
        process_group=0,
    )
    with process, selectors.PollSelector() as selector:
        try:
            if not (process.stdin and process.stdout and process.stderr):
                raise ValueError("a pipe is missing")
            os.set_blocking(process.stdin.fileno(), False)
            for wide in (process.stdin, process.stdout):
                # Past a quota the kernel refuses, and the pipe stays narrow.
                with suppress(PermissionError):
                    fcntl.fcntl(wide, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
            selector.register(process.stdin, selectors.EVENT_WRITE)
            selector.register(process.stdout, selectors.EVENT_READ)
            selector.register(process.stderr, selectors.EVENT_READ)
            while selector.get_map():
                attempt.check()
                for ready, _ in selector.select(CHECK_SECONDS):
                    if ready.fileobj is process.stdin:
                        # A command may stop reading, as `head` does. Its exit code tells whether that is a failure.
                        with suppress(BrokenPipeError):
                            if unsent := unsent or memoryview(next(source, b"")):
                                unsent = unsent[os.write(ready.fd, unsent) :]
                                continue
                        selector.unregister(process.stdin)
                        process.stdin.close()
                    elif not (data := os.read(ready.fd, WRITE_BYTES)):
                        selector.unregister(ready.fileobj)
                    elif ready.fileobj is process.stdout:
                        yield data
                    else:
                        stderr.feed(data)
            while process.returncode is None:
                attempt.check()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(CHECK_SECONDS)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    tail = stderr.finish()
    if status := shell.failure(process.returncode, os.pread(statuses, os.fstat(statuses).st_size, 0), tail):
        raise CommandError(status, tail)
