"""The simulator's own parts: a forgiving disk or checker would make every seed pass."""

from random import Random

import pytest

from osd.store.database import Database
from tests.simulator.disk import SimulatedDisk
from tests.simulator.linearizability import History
from tests.simulator.scheduler import Violation, World


def _after_failure(seed, power):
    disk = SimulatedDisk(Random(seed), "disk")
    database = Database(disk, "disk")
    database.set_fact("step", "synced")
    database.commit()
    database.set_fact("step", "committed")
    disk.sync_database()
    database.commit()
    database.set_fact("step", "open")
    disk.write_file(1, [b"named"], cold=False)
    disk.sync_names([1])
    disk.write_file(2, [b"unnamed"], cold=False)
    disk.process_died([])
    if power:
        disk.lose_power()
    return Database(disk, "disk").fact("step"), tuple(sorted(disk.files))


def test_a_kill_loses_only_the_open_transaction():
    assert {_after_failure(seed, power=False) for seed in range(10)} == {("committed", (1, 2))}


def test_a_power_cut_may_lose_whatever_was_not_synced():
    found = {_after_failure(seed, power=True) for seed in range(200)}
    assert found == {(step, files) for step in ("synced", "committed") for files in ((1,), (1, 2))}


def _register(state, operation):
    return [operation.call] if operation.call != "read" else [state] if operation.allows(state) else []


def _check(transcript):
    """`a<1` starts a write of 1 by a, `b<read` a read, and `b>1` ends b's call with 1."""
    history, running = History(World(0), "a register", "0", _register), {}
    for who, direction, *rest in transcript.split():
        if direction == "<":
            running[who] = history.begin(call := "".join(rest), call == "read")
        else:
            history.end(running[who], "".join(rest))
    history.check()


@pytest.mark.parametrize(
    "transcript",
    [
        "a<1 b<read b>0 b<read b>1 a>",
        "a<1 b<2 a> b> c<read c>1",
        "a<1 b<2 b> c<read c>2 c<read c>1",
        "a<1 c<read c>0",
    ],
)
def test_a_possible_history_passes(transcript):
    _check(transcript)


@pytest.mark.parametrize(
    "transcript",
    [
        "a<1 a> b<read b>0",
        "a<1 b<read b>1 b<read b>0 a>",
        "b<read b>1 a<1 a>",
        "a<1 c<read c>1 b<2 b> c<read c>1",
    ],
    ids=["stale", "backwards", "from the future", "twice"],
)
def test_an_impossible_history_fails(transcript):
    with pytest.raises(Violation, match="no order"):
        _check(transcript)
