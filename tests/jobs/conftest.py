import uuid

import fsspec
import pytest


@pytest.fixture(scope="session")
def fs(cluster):
    return fsspec.filesystem("crush", directory=cluster.directory)


@pytest.fixture
def bucket(fs):
    """As the common one, without the cost of starting a command."""
    name = f"jobs-{uuid.uuid4().hex[:12]}"
    fs.mkdir(name)
    return name
