import os
import uuid

import fsspec
import pytest

pytest.register_assert_rewrite("tests.cluster")

from tests.cluster import Cluster  # noqa: E402

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail every test that would be skipped")


def _fail_if_skipped(report, config):
    if report.skipped and not hasattr(report, "wasxfail") and config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"no skip is allowed: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_users_cluster(tmp_path_factory):
    os.environ["CRUSHSTORE_DIR"] = str(tmp_path_factory.mktemp("no-cluster"))
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))  # Master keys go there.


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Three OSDs and a gateway, shared by every test. Use buckets of your own, and break nothing."""
    shared = Cluster(tmp_path_factory.mktemp("shared") / "cluster")
    try:
        shared.up()
        yield shared
    finally:
        shared.destroy()


@pytest.fixture(scope="session")
def fs(cluster):
    return fsspec.filesystem("crush", directory=cluster.directory)


@pytest.fixture
def bucket(fs):
    """The name of a new bucket in the shared cluster."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    fs.mkdir(name)
    return name


def _private_clusters(tmp_path_factory):
    made = []

    def make(*up_arguments, directory=None, start=True, prefix=()):
        made.append(Cluster(directory or tmp_path_factory.mktemp("private") / "cluster", prefix))
        if start:
            made[-1].up(*up_arguments)
        return made[-1]

    yield make
    for private in reversed(made):
        # pytest shows this only for a test that failed.
        print(private.log_tails())
        private.destroy()


@pytest.fixture
def new_cluster(tmp_path_factory):
    """Makes clusters that a test may break: `new_cluster("--osds", 4)`, or `new_cluster(start=False)`."""
    yield from _private_clusters(tmp_path_factory)


@pytest.fixture(scope="module")
def new_module_cluster(tmp_path_factory):
    """The same, for clusters that the tests of one module share."""
    yield from _private_clusters(tmp_path_factory)
