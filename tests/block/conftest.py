import pytest


@pytest.fixture(scope="module")
def cluster(new_module_cluster):
    """Not the shared one: takeovers change the map, and sweeps go on after a test."""
    return new_module_cluster("--no-gateway")
