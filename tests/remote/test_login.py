"""What a person does after `login`, through the commands, fsspec and Python."""

import inspect
import os
import random
import stat

import fsspec
import pytest
from msgspec.structs import replace

import crushstore
from crushstore import IF_ABSENT, Change, Code, Details
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.editing.open_file import OpenFile
from crushstore.namespace.model.records import Lock
from crushstore.remote.bucket import RemoteBucket
from crushstore.remote.open_file import RemoteFile
from tests.cluster import Cluster

LARGE = random.Random(1).randbytes(9 << 20)


def test_logging_in_and_the_file_commands(cluster, store, bucket, tmp_path):
    ana, laptop = store.users.add(f"ana-{bucket}", makes_buckets=False), Cluster(tmp_path / "login")
    cluster.run("share", f"{bucket}/lab/results", "--with", ana.name, "--write")
    store.bucket(bucket).put("lab/private", b"")
    key = laptop.base_env | {"AWS_ACCESS_KEY_ID": ana.access_key, "AWS_SECRET_ACCESS_KEY": f"{ana.secret_key}\r\n"}
    assert "refuses the key" in laptop.fails("login", cluster.endpoint, env=key | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert "plain HTTP" in laptop.fails("login", "http://gateway.invalid:9000", env=key)
    assert "needs no login" in cluster.fails("login", cluster.endpoint)
    assert not laptop.directory.exists()
    laptop.run("login", cluster.endpoint, env=key)
    assert stat.S_IMODE((laptop.directory / "login.json").stat().st_mode) == 0o600

    (source := tmp_path / "source").mkdir()
    (source / "large").write_bytes(LARGE)
    (source / "small é").write_bytes(b"small")
    there = f"{bucket}/lab/results"
    assert [row["path"] for row in laptop.json("ls")] == [bucket]
    assert [row["path"] for row in laptop.json("ls", f"{bucket}/lab")] == [there + "/"]
    laptop.run("put", "-r", source, there)
    laptop.run("cp", f"{there}/source/large", f"{there}/copy")
    laptop.run("mv", f"{there}/source", f"{there}/moved")
    laptop.run("sync", f"crush://{there}/moved", tmp_path / "back")
    assert (tmp_path / "back" / "large").read_bytes() == LARGE == store.bucket(bucket).get("lab/results/copy")
    assert store.bucket(bucket).head("lab/results/moved/small é").details.owner == ana.name
    laptop.run("rm", "-r", f"{there}/moved")
    assert "Access denied" in laptop.fails("cat", f"{bucket}/lab/private")
    assert "may not make buckets" in laptop.fails("mkdir", f"{bucket}-new")
    assert "only the owner" in laptop.fails("share", "list", bucket)
    assert "cluster's hosts" in laptop.fails("user", "list")
    assert "cluster's hosts" in laptop.fails("status")
    laptop.run("logout")
    assert "no cluster" in laptop.fails("ls")


def test_an_owner_shares_from_her_own_machine(log_in, bucket):
    ana, ben, name = log_in(), log_in(), f"{bucket}-anas"
    with crushstore.connect(ana.machine.directory) as hers:
        hers.create_bucket(name).put("notes", b"hello")
    ana.machine.run("share", name, "--with", ben.name)
    assert [row["name"] for row in ana.machine.json("share", "list", name)] == [ana.name, ben.name]
    files = fsspec.filesystem("crush", directory=ben.machine.directory)
    assert files.ls("", detail=False) == [name] and files.cat(f"{name}/notes") == b"hello"
    with pytest.raises(PermissionError):
        files.pipe(f"{name}/notes", b"mine")
    ana.machine.run("share", name, "--with", ben.name, "--write")
    with files.open(f"{name}/notes", "ab") as file:
        file.write(LARGE)
    assert files.cat(f"{name}/notes") == b"hello" + LARGE


def test_the_library(log_in, bucket):
    with crushstore.connect(log_in().machine.directory) as store:
        mine = store.create_bucket(f"{bucket}-mine")
        mine.each("put", [(f"many/{n}", b"small") for n in range(600)])
        assert mine.each("get", [key for key, _ in mine.walk("many/")]) == [b"small"] * 600
        mine.put("large", LARGE, Details(metadata={"by": "me"}, tags={"a": "b"}), condition=IF_ABSENT)
        reader = mine.open("large")
        mine.delete("large")
        assert reader.read(5, 5 << 20) == LARGE[5 : 5 << 20] and reader.head.details.tags == {"a": "b"}
        mine.copy_from(reader, "copy")
        assert mine.update("copy", Change(tags={})).details.metadata == {"by": "me"}

        upload = mine.uploads.create("parts")
        with mine.uploads.part_writer("parts", upload.id, 1) as writer:
            writer.write(LARGE)
            part = writer.commit()
        mine.uploads.complete("parts", upload.id, [(1, part.etag)])
        file = mine.open_file("parts")
        assert file.lock(Lock(1, True)) is None and mine.open_file("parts").lock(Lock(1, False)).exclusive
        file.write([(3, b"new")])
        file.truncate(10)
        assert file.read(0, 99) == LARGE[:3] + b"new" + LARGE[6:10] and mine.head("parts").size == len(LARGE)
        file.unlock(Lock(1, True))
        assert mine.get("parts") == file.read(0, 99)

        mine.configure(lambda settings: replace(settings, versioning="enabled"))
        first = mine.put("state", b"1")
        mine.put("state", b"2")
        assert mine.get("state", first.version) == b"1" and len(mine.list_versions("state").versions) == 2
        for refused, code in (
            (lambda: mine.configure(lambda settings: replace(settings, quota_bytes=1)), Code.ACCESS_DENIED),
            (lambda: mine.put("caf\udce9", b""), Code.INVALID_KEY),
            (lambda: mine.locate("state"), Code.NOT_SUPPORTED),
            (lambda: store.users, Code.NOT_SUPPORTED),
        ):
            with pytest.raises(crushstore.MethodError) as caught:
                refused()
            assert caught.value.code == code
        assert os.path.basename(str(mine.info.owner)) == store.logged_in_as


@pytest.mark.parametrize(
    ("local", "remote", "inherited"),
    [
        (OpenFile, RemoteFile, "take_over_locks"),
        # Made of other methods, or only for a host of the cluster.
        (Bucket, RemoteBucket, "name get walk refuse_encrypted locate block_locations convert"),
    ],
)
def test_no_method_is_forgotten(local, remote, inherited):
    public = {name for name, value in vars(local).items() if name[0] != "_" and not inspect.ismemberdescriptor(value)}
    assert public - set(vars(remote)) == set(inherited.split())
