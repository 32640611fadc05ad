import pytest

from tests.monitors.manager.rig import client


@pytest.fixture(scope="module")
def api(cluster):
    with client(cluster) as admin:
        yield admin


@pytest.fixture(scope="module")
def stranger(cluster):
    with client(cluster, role=None) as nobody:
        yield nobody
