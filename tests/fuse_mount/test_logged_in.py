"""The mount of someone who has only a key."""

import errno
import fcntl
import os
import random
import signal
import time
import uuid
from contextlib import closing

import pytest

from tests.cluster import Cluster, eventually
from tests.fuse_mount.test_model import agrees_with_a_local_folder
from tests.hosts import Network, open_cluster

LARGE = random.Random(5).randbytes(9 << 20)


def log_in(cluster, folder, *options, prefix=()):
    user, laptop = cluster.json("user", "add", f"ana-{uuid.uuid4().hex[:8]}"), Cluster(folder / "login", prefix)
    key = {"AWS_ACCESS_KEY_ID": user["access_key"], "AWS_SECRET_ACCESS_KEY": user["secret_key"]}
    laptop.run("login", cluster.endpoint, *options, env=laptop.base_env | key)
    return user["name"], laptop


def refusal(work):
    try:
        work()
    except OSError as error:
        return error.errno
    return None


@pytest.fixture
def network():
    with closing(Network()) as made:
        yield made


def test_it_agrees_with_a_local_folder_from_another_network_over_tls(network, new_cluster, new_mount, tmp_path):
    cluster = open_cluster(new_cluster, "--listen", network.address(1), **network.add_host(1))
    network.add_host(2)
    # `ip netns exec` would also hide the mount.
    elsewhere = ["nsenter", f"--net=/run/netns/{network.prefix(2)[-1]}"]
    name, laptop = log_in(cluster, tmp_path, "--ca", cluster.aws["AWS_CA_BUNDLE"], prefix=elsewhere)
    assert cluster.endpoint.startswith("https://10.")
    cluster.run("share", f"{(bucket := cluster.new_bucket())}/team", "--with", name, "--write")
    (local := tmp_path / "local").mkdir()
    agrees_with_a_local_folder(new_mount(laptop, f"{bucket}/team"), local, 7)


def test_writes_and_locks_ride_out_a_gateways_death(new_cluster, new_mount, tmp_path):
    cluster = new_cluster()
    name, laptop = log_in(cluster, tmp_path)
    laptop.run("mkdir", "hers")
    hers, direct = new_mount(laptop, "hers"), new_mount(cluster, "hers")
    with open(hers / "file", "w+b", 0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(LARGE)
        os.kill(cluster.pid("gateway.0"), signal.SIGKILL)
        file.write(LARGE)
        os.fsync(file)
        with open(direct / "file", "rb") as other:
            assert refusal(lambda: fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB)) == errno.EAGAIN
            assert other.read() == 2 * LARGE
    cluster.run("restart")
    laptop.run("snapshot", "create", "hers@one")
    hers.sh("cp file copy; rm file; cmp copy .snapshots/one/file")
    assert cluster.json("du", "--by-user", "hers")[0]["user"] == name


def test_a_revoked_share_stops_it_within_two_seconds(cluster, bucket, fs, new_mount, tmp_path):
    name, laptop = log_in(cluster, tmp_path)
    fs.pipe({f"{bucket}/notes/small": b"1", f"{bucket}/notes/large": LARGE, f"{bucket}/private": b""})
    cluster.run("share", f"{bucket}/notes", "--with", name)
    mount = new_mount(laptop, bucket)
    assert os.listdir(mount.path) == ["notes"] and (mount / "notes/small").read_bytes() == b"1"
    for change in lambda: (mount / "notes/small").write_text(""), lambda: (mount / "notes/new").write_text(""):
        assert refusal(change) == errno.EACCES
    with open(mount / "notes/large", "rb", 0) as file:
        cluster.run("share", f"{bucket}/notes", "--with", name, "--revoke")
        time.sleep(2)
        assert refusal(lambda: os.pread(file.fileno(), 1, 8 << 20))
    assert refusal((mount / "notes/small").read_bytes) == errno.EACCES
    cluster.run("share", f"{bucket}/notes", "--with", name, "--write")
    eventually(lambda: not refusal(lambda: (mount / "notes/new").write_text("back")))
