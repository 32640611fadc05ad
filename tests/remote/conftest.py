import uuid
from dataclasses import dataclass

import pytest

import crushstore
from crushstore.host.folder import Folder
from crushstore.remote.credentials import Login, save_login
from tests.cluster import Cluster


@dataclass
class Person:
    name: str
    machine: Cluster  # A folder that is logged in. Its commands are theirs.
    login: Login


@pytest.fixture(scope="module")
def store(cluster):
    with crushstore.connect(cluster.directory) as connected:
        yield connected


@pytest.fixture
def log_in(cluster, store, tmp_path_factory):
    def make(user=None, url=None, **options):
        user = user or store.users.add(f"person-{uuid.uuid4().hex[:8]}", **options)
        machine = Cluster(tmp_path_factory.mktemp("laptop") / "login")
        login = Login(url or cluster.endpoint, user.access_key, user.secret_key)
        save_login(Folder(machine.directory), login)
        return Person(user.name, machine, login)

    return make
