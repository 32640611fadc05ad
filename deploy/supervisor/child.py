"""One daemon under the supervisor: started, logged, and started again when it crashes."""

import asyncio
import ctypes
import logging
import os
import signal
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import IO

import msgspec

from crushstore.host.config import EXIT_DO_NOT_RESTART, HEARTBEAT_SECONDS
from crushstore.host.supervisor import Daemon, State

STOP_SECONDS = 20
# A daemon that lived this long had started well, so it is restarted at once.
STEADY_SECONDS = 10
RESTART_DELAYS_SECONDS = (0.0, 0.2, 1.0, 2.0, 5.0, 10.0)
# In missed heartbeats: when `status` tells of a hung daemon, and when it is replaced.
SUSPECT_BEATS = 4
HUNG_BEATS = 12
_HUNG = "it stopped answering"

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Program:
    arguments: tuple[str, ...]
    descriptors: tuple[int, ...] = ()
    # It takes `--ready-fd`, and writes there once it serves. Two copies of it may then run at once.
    signals_ready: bool = False
    # It starts at `demand`, or once a connection waits on a descriptor, and exits with 0 when it has nothing to do.
    on_demand: bool = False
    # It prints an empty line at each heartbeat, as all do that signal when they are ready.
    beats: bool = False


class Bequest(msgspec.Struct):
    """A running daemon, as one supervisor leaves it to the next."""

    pid: int
    output: int  # The descriptor of its pipe.
    restarts: int


class _Inherited:
    """What `Child` uses of `Popen`, for a process that the last supervisor started."""

    def __init__(self, bequest: Bequest) -> None:
        self.pid = bequest.pid
        self.stdout = os.fdopen(bequest.output, "rb")
        self._code: int | None = None

    def poll(self) -> int | None:
        if self._code is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self._code = os.waitstatus_to_exitcode(ended[1])
        return self._code

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)


_Process = subprocess.Popen[bytes] | _Inherited


@asynccontextmanager
async def _reading(pipe: IO[bytes]) -> AsyncIterator[asyncio.StreamReader]:
    reader = asyncio.StreamReader()
    loop = asyncio.get_running_loop()
    transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
    try:
        yield reader
    finally:
        transport.close()


class Child:
    def __init__(
        self, name: str, program: Program, output: logging.Logger, shared_lock: int, bequest: Bequest | None = None
    ) -> None:
        self.name = name
        self.program = program
        self.output = output
        self.ready = asyncio.Event()
        self._shared_lock = shared_lock
        self._state: State = "idle" if program.on_demand else "restarting"
        self._reason = ""
        self._last_line = ""
        self._restarts = 0
        self._missed_beats: int | None = None  # None until its first.
        self._process: _Process | None = None
        if bequest:
            self._state, self._restarts, self._process = "running", bequest.restarts, _Inherited(bequest)
            self.ready.set()
        self._stopping = asyncio.Event()
        self._demanded = asyncio.Event()
        self._task = asyncio.create_task(self._keep_running())

    def describe(self) -> Daemon:
        pid = self._process.pid if self._process else None
        if pid and (self._missed_beats or 0) >= SUSPECT_BEATS:
            return Daemon(self.name, pid, "restarting", _HUNG, self._restarts)
        return Daemon(self.name, pid, self._state, self._reason, self._restarts)

    def bequest(self) -> Bequest | None:
        process = self._process
        if process is None or process.stdout is None or process.stdout.closed or process.poll() is not None:
            return None
        return Bequest(process.pid, process.stdout.fileno(), self._restarts)

    def demand(self) -> None:
        self._demanded.set()

    async def stop(self) -> None:
        self._stopping.set()
        self._demanded.set()
        self._signal(signal.SIGTERM)
        self._signal(signal.SIGCONT)
        if not (await asyncio.wait([self._task], timeout=STOP_SECONDS))[0]:
            log.warning("%s did not stop within %d s, so it is killed", self.name, STOP_SECONDS)
            self._signal(signal.SIGKILL)
        await self._task

    def _signal(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)

    async def _keep_running(self) -> None:
        quick_exits = 0
        while self._process or await self._is_wanted():
            started = time.monotonic()
            try:
                code = await (self._outlive(self._process) if self._process else self._run_once())
            except OSError as error:
                code, self._last_line = 1, str(error)
            if self._stopping.is_set():
                break
            if code == 0 and self.program.on_demand:
                continue
            self._reason = f"killed by signal {-code}" if code < 0 else self._last_line or f"exit code {code}"
            log.warning("%s exited: %s", self.name, self._reason)
            if code == EXIT_DO_NOT_RESTART:
                self._state = "failed"
                return
            self._state = "restarting"
            self._restarts += 1
            # A signal from outside says nothing against the daemon's next start.
            steady = time.monotonic() - started > STEADY_SECONDS or code in (-signal.SIGKILL, -signal.SIGTERM)
            quick_exits = 0 if steady else min(quick_exits + 1, len(RESTART_DELAYS_SECONDS) - 1)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), RESTART_DELAYS_SECONDS[quick_exits])
        self._state = "stopped"

    async def _is_wanted(self) -> bool:
        if self.program.on_demand and not self._stopping.is_set():
            self._state = "idle"
            self._demanded.clear()
            loop = asyncio.get_running_loop()
            for listening in self.program.descriptors:
                loop.add_reader(listening, self.demand)
            try:
                await self._demanded.wait()
            finally:
                for listening in self.program.descriptors:
                    loop.remove_reader(listening)
        return not self._stopping.is_set()

    async def _run_once(self) -> int:
        self.ready.clear()
        self._last_line = ""
        ready_reader, ready_writer = os.pipe()
        with open(ready_reader, "rb", buffering=0) as ready_pipe:
            try:
                process = self._process = self._spawn(ready_writer)
            finally:
                os.close(ready_writer)
            self._state = "running"
            log.info("%s started with pid %d", self.name, process.pid)
            return (await asyncio.gather(self._outlive(process), self._await_ready(ready_pipe)))[0]

    async def _outlive(self, process: _Process) -> int:
        self._missed_beats = None
        watching = asyncio.create_task(self._watch_heartbeat())
        try:
            await self._copy_output(process)
            # Its output closes a moment before it can be reaped.
            while (code := process.poll()) is None:
                await asyncio.sleep(0.005)
            return code
        finally:
            watching.cancel()
            self._process = None

    async def _watch_heartbeat(self) -> None:
        """Beats are counted, so a pause of the whole machine is no silence."""
        while (self._missed_beats or 0) < HUNG_BEATS:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            if self._missed_beats is not None:
                self._missed_beats += 1
        log.warning("%s is killed: %s", self.name, _HUNG)
        self._signal(signal.SIGKILL)

    def _spawn(self, ready_writer: int) -> subprocess.Popen[bytes]:
        supervisor = os.getpid()

        def die_with_supervisor() -> None:
            # SIGKILL also ends a frozen daemon, and every daemon is safe to kill.
            _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
            if os.getppid() != supervisor:
                os._exit(1)

        arguments, descriptors = list(self.program.arguments), [self._shared_lock, *self.program.descriptors]
        if self.program.signals_ready:
            arguments += ["--ready-fd", str(ready_writer)]
            descriptors.append(ready_writer)
        # In a group of its own, Ctrl-C reaches only the supervisor, which stops the daemons in order.
        return subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=descriptors,
            process_group=0,
            preexec_fn=die_with_supervisor,
        )

    async def _await_ready(self, pipe: IO[bytes]) -> None:
        async with _reading(pipe) as reader:
            if await reader.read(1) or not self.program.signals_ready:
                self.ready.set()

    async def _copy_output(self, process: _Process) -> None:
        if process.stdout is None:
            return
        async with _reading(process.stdout) as reader:
            while not reader.at_eof():
                try:
                    line = (await reader.readline()).decode(errors="replace").rstrip()
                except ValueError:
                    line = "(a line too long for the log)"
                if line:
                    self._last_line = line.removeprefix("error: ")
                    self.output.info(line)
                elif self.program.signals_ready or self.program.beats:
                    self._missed_beats = 0
