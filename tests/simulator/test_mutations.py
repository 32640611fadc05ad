"""The simulator must notice each guard's absence. Seeds are searched, since any change to the product moves them."""

from importlib import import_module
from pathlib import Path

import pytest

_SEEDS = range(400)
_FILES = sorted(Path(__file__).parent.glob("*_mutations.py"))
_MODULES = [import_module(f"tests.simulator.{path.stem}") for path in _FILES if path.name != Path(__file__).name]


@pytest.mark.parametrize(
    "mutation", [mutation for module in _MODULES for mutation in module.MUTATIONS], ids=lambda mutation: mutation.name
)
def test_a_removed_guard_is_noticed(mutation):
    seed = next((seed for seed, violation in mutation.catches(_SEEDS) if violation.kind in mutation.kinds), None)
    assert seed is not None, f"no seed failed with one of {mutation.kinds}"
    # Otherwise the failure would prove nothing about the guard.
    mutation.run_unbroken(seed)
