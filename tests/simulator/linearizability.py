"""Whether some order of the calls, each taking effect between its start and its end, explains every answer."""

from dataclasses import dataclass
from math import inf
from typing import Any

from tests.simulator.scheduler import Violation

UNKNOWN = "unknown"  # The caller died or gave up, so the call may take effect at any later time, or never.
_MOST_STATES = 300_000


@dataclass(eq=False)
class Operation:
    call: Any
    start: int
    reads: bool  # It is known to change nothing.
    end: float = inf
    result: Any = UNKNOWN

    def allows(self, result):
        return self.end == inf or self.result == result

    def __str__(self):
        return f"[{self.start}, {self.end}] {self.call!r:.150} -> {self.result!r:.300}"


class History:
    """`step(state, operation)` gives each state that the operation could lead to. States are hashable."""

    def __init__(self, world, name, state, step):
        self._world, self._name, self._state, self._step = world, name, state, step
        self.operations = []

    def begin(self, call, reads=False):
        self.operations.append(operation := Operation(call, next(self._world.order), reads))
        if self._world.trace:
            self._world.note(f"CALL {self._name} {operation}")
        return operation

    def end(self, operation, result):
        operation.end, operation.result = next(self._world.order), result
        if self._world.trace:
            self._world.note(f"DONE {self._name} {operation}")

    def forget(self, operation):
        """It is known to have had no effect."""
        self.operations.remove(operation)

    def check(self):
        answered = [operation for operation in self.operations if operation.end != inf]
        open_ended = [operation for operation in self.operations if operation.end == inf and not operation.reads]
        # Each is the first answered call not yet placed, those placed after it, the open ones used, and the state.
        stack = [(0, 0, 0, self._state)]
        seen = {}
        furthest = 0
        while stack:
            first, placed, used, state = stack.pop()
            while placed >> first & 1:
                first += 1
            if first == len(answered):
                return
            # Having used fewer open calls to reach the same place is never worse.
            ways = seen.setdefault((placed, state), [])
            if any(way & used == way for way in ways):
                continue
            ways.append(used)
            if len(seen) > _MOST_STATES:
                raise Violation("undecided", f"the history of {self._name} has too many orders to try")
            furthest = max(furthest, first)
            horizon, candidates = inf, []
            for at in range(first, len(answered)):
                if answered[at].start > horizon:
                    break
                if not placed >> at & 1:
                    horizon = min(horizon, answered[at].end)
                    candidates.append(at)
            # A read that fits now loses nothing by going first.
            if reads := [at for at in candidates if answered[at].reads and self._step(state, answered[at])]:
                stack.append((first, placed | sum(1 << at for at in reads), used, state))
                continue
            for at, operation in enumerate(open_ended):
                if operation.start < horizon and not used >> at & 1:
                    stack += [(first, placed, used | 1 << at, after) for after in self._step(state, operation)]
            for at in reversed(candidates):
                stack += [(first, placed | 1 << at, used, after) for after in self._step(state, answered[at])]
        culprit = answered[furthest]
        lines = "\n".join(f"{'>>' if other is culprit else '  '} {other}" for other in self.operations)
        raise Violation("linearizability", f"no order of the calls on {self._name} explains {culprit}\n{lines}")
