"""Virtual time, and a small asyncio event loop for each simulated process."""

import asyncio
import contextlib
import gc
import itertools
import sys
from collections import deque
from heapq import heappop, heappush
from random import Random

from crushstore.errors import CrushstoreError

MAX_DRIFT = 0.04
_TIMER_LAG_SECONDS = 1e-6
_YIELD_CHANCE = 0.1  # That other events get in between two rounds of a loop's callbacks.
_MOST_ROUNDS = 100_000
_MOST_EVENTS = 5_000_000
_WALL_CLOCK_NS = 1_800_000_000 * 10**9


class Violation(Exception):
    """The product broke a promise. `kind` names the check that noticed."""

    def __init__(self, kind, message):
        super().__init__(f"{kind}: {message}")
        self.kind = kind


class _Handle:
    __slots__ = ("arguments", "callback")

    def __init__(self, callback, arguments):
        self.callback, self.arguments = callback, arguments

    def cancel(self):
        self.callback = self.arguments = None

    def cancelled(self):
        return self.callback is None


class World:
    """One queue of events, in true time. Everything random in a run comes from `random`."""

    def __init__(self, seed, trace=None):
        self.random = Random(seed)
        self.now = 0.0
        self.events = 0
        self.current = None
        self.trace = trace
        self.processes = []
        self.queue = []
        self.order = itertools.count()
        self.patches = contextlib.ExitStack()  # Undone when the run is over.
        self._error = None

    def note(self, text):
        if self.trace:
            self.trace(f"{self.now:10.6f} {self.current.name if self.current else '':10} {text}")

    def after(self, seconds, callback, *arguments, process=None):
        """Run a callback inside a process, once that is not paused, or else outside of all."""
        heappush(self.queue, (self.now + seconds, next(self.order), process, _Handle(callback, arguments)))

    def fail(self, error):
        self._error = self._error or error

    def run(self, main):
        """Run a coroutine in a process that no fault touches, and return its result."""
        hooks, collecting = sys.get_asyncgen_hooks(), gc.isenabled()
        # A collection would run finalizers at a moment that the seed does not decide.
        gc.disable()
        sys.set_asyncgen_hooks(None, self._finalize)
        try:
            task = Process(self, "director", drift=0).create_task(main)
            queue = self.queue
            while self._error is None and not task.done():
                self.now, _, process, handle = heappop(queue)
                if handle.callback is None:
                    continue
                self.events += 1
                if process is None:
                    handle.callback(*handle.arguments)
                elif not process.pauses:
                    process.turn(handle)
                elif process.alive:
                    process.missed.append(handle)
                if self.events > _MOST_EVENTS:
                    raise Violation("stuck", f"{_MOST_EVENTS} events in {self.now:.1f} s")
            if self._error is not None:
                raise self._error
            return task.result()
        finally:
            self.trace = None
            for process in self.processes:
                process.kill()
            for process in self.processes:
                process.unwind()
            self.current = None
            self.patches.close()
            asyncio._set_running_loop(None)
            sys.set_asyncgen_hooks(*hooks)
            if collecting:
                gc.enable()

    def _finalize(self, generator):
        if self.current is not None:
            self.current.create_task(generator.aclose())


class Process(asyncio.AbstractEventLoop):
    """A pause is not stepping it, and a crash is never stepping it again."""

    def __init__(self, world, name, drift=None):
        self.world, self.name = world, name
        self.alive = True
        self.pauses = 0
        self.missed = []
        self.on_kill = []
        random = world.random
        self._rate = 1 + (
            random.choice((-MAX_DRIFT, MAX_DRIFT, 0, random.uniform(-0.01, 0.01))) if drift is None else 0
        )
        self._origin = random.uniform(0, 1000)
        self.wall_step_ns = 0
        self._ready = deque()
        self._tasks = {}  # Held, so that a dead process's `finally` blocks do not run.
        world.processes.append(self)

    def time(self):
        return self._origin + self.world.now * self._rate

    def time_ns(self):
        return _WALL_CLOCK_NS + int(self.world.now * self._rate * 1e9) + self.wall_step_ns

    def call_soon(self, callback, *arguments, context=None):
        if self.world.current is not self and not self._ready:
            self.world.after(0, int, process=self)
        self._ready.append(handle := _Handle(callback, arguments))
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        world, handle = self.world, _Handle(callback, arguments)
        due = world.now + max(delay, 0) / self._rate + _TIMER_LAG_SECONDS
        heappush(world.queue, (due, next(world.order), self, handle))
        return handle

    def call_at(self, when, callback, *arguments, context=None):
        return self.call_later(when - self.time(), callback, *arguments)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, *, name=None, context=None, **_):
        task = asyncio.Task(coroutine, loop=self)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def get_debug(self):
        return False

    def is_running(self):
        return self.alive

    def is_closed(self):
        return False

    def call_exception_handler(self, context):
        error = context.get("exception")
        if self.alive and not isinstance(error, CrushstoreError):
            self.crashed(error or RuntimeError(context["message"]))

    def crashed(self, error):
        if not isinstance(error, Violation):
            cause, error = error, Violation("crash", f"{self.name} raised {error!r}")
            error.__cause__ = cause
        self.world.fail(error)

    def turn(self, handle):
        world, ready = self.world, self._ready
        world.current = self
        asyncio._set_running_loop(self)
        ready.append(handle)
        try:
            for _ in range(_MOST_ROUNDS):
                for _ in range(len(ready)):
                    handle = ready.popleft()
                    if handle.callback is not None:
                        handle.callback(*handle.arguments)
                if not ready:
                    break
                if world.random.random() < _YIELD_CHANCE:
                    world.after(world.random.random() * 2e-4, int, process=self)
                    break
        except Exception as error:
            self.crashed(error)
        world.current = None

    def pause(self):
        self.pauses += 1

    def resume(self):
        self.pauses -= 1
        if not self.pauses:
            missed, self.missed = self.missed, []
            for handle in missed:
                heappush(self.world.queue, (self.world.now, next(self.world.order), self, handle))

    def kill(self, silently=False):
        """After a power cut, no kernel is left to tell the other ends of its connections."""
        if self.alive:
            self.alive = False
            self.pause()
            for action in self.on_kill:
                action(silently)

    def unwind(self):
        """End its tasks once the run is over, while its own loop is the running one."""
        self.world.current = self
        asyncio._set_running_loop(self)
        for _ in range(50):
            for task in list(self._tasks):
                task.cancel()
            if not self._ready:
                break
            for _ in range(len(self._ready)):
                handle = self._ready.popleft()
                with contextlib.suppress(Exception, asyncio.CancelledError):
                    handle.callback(*handle.arguments)

    def run(self, coroutine):
        """Run a coroutine here. The future belongs to the caller's process, and gives None if this one is killed."""
        future = asyncio.get_running_loop().create_future()

        def settle(result):
            if not future.done():
                future.set_result(result)

        def ended(task):
            if not task.cancelled():
                self.crashed(task.exception()) if task.exception() else settle(task.result())

        self.create_task(coroutine).add_done_callback(ended)
        self.on_kill.append(lambda silently: settle(None))
        if not self.alive:
            settle(None)
        return future
