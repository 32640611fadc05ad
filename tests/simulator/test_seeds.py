import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulator.faults import FAULTS
from tests.simulator.replication_mutations import MUTATIONS
from tests.simulator.simulation import WORKLOADS, simulate


@pytest.mark.parametrize("workload", WORKLOADS)
def test_seeds_pass(workload):
    outcomes = []
    for seed in range(WORKLOADS[workload].seeds):
        print(f"replay with: python -m tests.simulator --workload {workload} --seeds {seed} --trace")
        outcomes.append(simulate(seed, workload))
    kinds = {name for outcome in outcomes for name in outcome.faults}
    assert len(kinds) > min(0.8 * len(FAULTS), len(outcomes) / 2)
    assert sum(outcome.answers for outcome in outcomes) > 10 * len(outcomes)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_seed_replays_to_the_byte_in_another_process(workload):
    expected = [f"seed {seed}: {simulate(seed, workload).digest}" for seed in (5, 4, 3, 2, 1, 0)][::-1]
    command = [sys.executable, "-m", "tests.simulator", "--workload", workload, "--seeds", "0:6", "--digests"]
    environment = os.environ | {"PYTHONHASHSEED": "1234"}
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment, text=True)
    assert output.splitlines()[:-1] == expected
    assert len({line.split()[-1] for line in expected}) == len(expected)


def test_tracing_does_not_change_a_run():
    lines = []
    assert simulate(1, "files", trace=lines.append, messages=True) == simulate(1, "files")
    assert any("FAULT" in line for line in lines)


def test_a_failure_replays():
    mutation = next(mutation for mutation in MUTATIONS if mutation.name == "i2_outcomes_are_not_kept")
    seed, violation = next(mutation.catches(range(100)))
    assert [str(again) for _, again in mutation.catches([seed, seed])] == [str(violation)] * 2
