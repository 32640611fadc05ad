"""Guards of the real code, removed on purpose. Each comes with the faults that make its absence matter."""

from dataclasses import dataclass
from typing import Any

import pytest

from tests.guards import Patcher
from tests.simulator.scheduler import Violation
from tests.simulator.simulation import simulate


@dataclass(frozen=True)
class Mutation:
    name: str
    apply: Any
    workload: str
    kinds: tuple[str, ...]  # The checks that should notice.
    changes: dict

    def catches(self, seeds):
        """Yield each seed that fails with the guard removed, and how."""
        for seed in seeds:
            try:
                with pytest.MonkeyPatch.context() as patch:
                    self.apply(Patcher(patch))
                    simulate(seed, self.workload, **self.changes)
            except Violation as violation:
                yield seed, violation

    def run_unbroken(self, seed):
        simulate(seed, self.workload, **self.changes)


def mutations(workload):
    """Return a list, and a decorator that adds to it."""
    found = []

    def mutation(kinds, **changes):
        return lambda apply: found.append(Mutation(apply.__name__, apply, workload, tuple(kinds.split()), changes))

    return found, mutation
