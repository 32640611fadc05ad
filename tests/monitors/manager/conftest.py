import pytest

from tests.monitors.manager.rig import chromium, client


@pytest.fixture(scope="module")
def api(cluster):
    with client(cluster) as admin:
        yield admin


@pytest.fixture(scope="module")
def stranger(cluster):
    with client(cluster, role=None) as nobody:
        yield nobody


@pytest.fixture(scope="package")
def running(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@pytest.fixture
def browser(running, cluster):
    running.sign_in(cluster)
    running.errors()
    yield running
    running.driver.get("about:blank")
