"""The simulator must notice each guard's absence. Seeds are searched, since any change to the product moves them."""

import pytest

from tests.simulator import namespace_mutations, replication_mutations

_SEEDS = range(400)


@pytest.mark.parametrize(
    "mutation", replication_mutations.MUTATIONS + namespace_mutations.MUTATIONS, ids=lambda mutation: mutation.name
)
def test_a_removed_guard_is_noticed(mutation):
    seed = next((seed for seed, violation in mutation.catches(_SEEDS) if violation.kind in mutation.kinds), None)
    assert seed is not None, f"no seed failed with one of {mutation.kinds}"
    # Otherwise the failure would prove nothing about the guard.
    mutation.run_unbroken(seed)
