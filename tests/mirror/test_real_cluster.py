"""Mirrors between two real clusters."""

import os
import random
import signal
import stat
import threading

import pytest
from msgspec.structs import replace

import crushstore
from crushstore import Details
from crushstore.namespace.model.records import Posix
from tests.cluster import eventually

LARGE = random.Random(1).randbytes(17 << 20)
ODD_KEYS = ("é +&?%20<>", "a/../b", "/lead", "double//slash", "line\nbreak\x01", "long/" * 300, ".crushstore-mirror/x")


@pytest.fixture(scope="module")
def far(new_module_cluster):
    return new_module_cluster()


def posix(kind, **more):
    return Posix(kind | 0o751, 1234, 99, 5, 1_600_000_000_123_456_789, 7, **more)


def survey(cluster, name):
    with crushstore.connect(cluster.directory) as store:
        bucket = store.bucket(name)
        heads = dict(bucket.walk())
        bodies = dict(zip(heads, bucket.each("get", heads), strict=True))

    def facts(key, head):
        details = replace(head.details, posix=head.details.posix and replace(head.details.posix, ctime_ns=0))
        names = sorted(other for other in heads if head.links and heads[other].file_id == head.file_id)
        return bodies[key], head.etag, head.modified_ns, details, names

    return {key: facts(key, head) for key, head in heads.items()}


def mirror(near, far, *arguments, fails=False):
    env = near.base_env | {name: far.aws[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    return (near.fails if fails else near.run)("mirror", *arguments, env=env)


def written_bytes(cluster):
    return sum(path.stat().st_size for path in cluster.directory.rglob("*") if path.is_file())


def test_everything_comes_back_on_another_cluster(cluster, bucket, far, new_cluster):
    address = f"{far.endpoint}/{bucket}"
    with crushstore.connect(cluster.directory) as store:
        source = store.bucket(bucket)
        source.each("put", [(f"many/{number}", b"%d" % number) for number in range(100)])
        source.put("large", LARGE, Details(content_type="video/mp4", metadata={"by": "Zoë"}, tags={"a": "b c"}))
        source.put("linked", b"one", Details(posix=posix(stat.S_IFREG)))
        source.link("linked", "many/linked")
        mirror(cluster, far, "add", bucket, address)
        source.each("put", [(key, key.encode()) for key in ODD_KEYS])
        source.put("empty/", b"", Details(posix=posix(stat.S_IFDIR)))
        source.put("symlink", b"", Details(posix=posix(stat.S_IFLNK, target=b"../\xff")))
        source.put("xattrs", b"x", Details(posix=posix(stat.S_IFREG, xattrs={b"user.big": LARGE[:9000]})))
        cluster.run("mirror", "wait", bucket, "--timeout", 20)
        file = source.open_file("linked")
        file.write([(3, b" two")])
        file.flush()
        source.rename("many/", "moved/")
        source.delete("moved/7")
        before = written_bytes(far)
        source.rename("large", "renamed")
    cluster.run("mirror", "wait", bucket, "--timeout", 20)
    assert written_bytes(far) - before < len(LARGE)
    plain = far.s3().get_object(Bucket=bucket, Key="renamed")
    assert (plain["Body"].read(), plain["ContentType"], plain["TagCount"]) == (LARGE, "video/mp4", 1)
    assert far.s3().get_object(Bucket=bucket, Key="moved/linked")["Body"].read() == b"one two"
    (row,) = [row for row in cluster.json("mirror", "list") if row["bucket"] == bucket]
    assert row["target"] == address and far.secret_key not in str(row) + cluster.log_tails(1000)
    assert bucket in [feed["bucket"] for feed in cluster.status()["feeds"]]
    cluster.run("mirror", "remove", bucket)

    fresh = new_cluster()
    for _ in range(2):
        mirror(fresh, far, "restore", address, "back")
        assert survey(fresh, "back") == survey(cluster, bucket)
    mirror(fresh, far, "add", "back", address)
    fresh.run("mirror", "wait", "back", "--timeout", 20)


def test_a_bucket_from_the_trash_takes_its_mirror_again(cluster, bucket, far):
    cluster.run("put", "/etc/os-release", bucket)
    for _ in range(2):
        mirror(cluster, far, "add", bucket, f"{far.endpoint}/{bucket}")
        cluster.run("mirror", "wait", bucket, "--timeout", 20)
        assert [*survey(far, bucket)] == ["os-release"]
        cluster.run("rm", "-r", bucket)
        cluster.run("trash", "restore", bucket)


def test_refusals(cluster, bucket, far):
    address = f"{far.endpoint}/{bucket}"
    assert "loop" in mirror(cluster, cluster, "add", bucket, f"{cluster.endpoint}/{bucket}", fails=True)
    assert "InvalidAccessKeyId" in mirror(cluster, cluster, "add", bucket, address, fails=True)
    assert "plain HTTP" in mirror(cluster, far, "add", bucket, "http://far.invalid/copy", fails=True)
    assert "no mirror" in cluster.fails("mirror", "wait", bucket)
    far.run("mkdir", bucket)
    far.s3().put_object(Bucket=bucket, Key="theirs", Body=b"precious")
    assert "other files" in mirror(cluster, far, "add", bucket, address, fails=True)
    far.run("rm", f"{bucket}/theirs")
    mirror(cluster, far, "add", bucket, address, "--keep-deleted")
    assert "loop" in mirror(far, cluster, "add", bucket, f"{cluster.endpoint}/{bucket}", fails=True)
    assert "another bucket" in mirror(cluster, far, "add", cluster.new_bucket(), address, fails=True)
    for change in cluster.s3().put_object, cluster.s3().delete_object:
        change(Bucket=bucket, Key="kept")
        cluster.run("mirror", "wait", bucket, "--timeout", 20)
    assert [*survey(far, bucket)] == ["kept"]
    cluster.run("mirror", "remove", bucket)


def test_the_target_ends_equal_through_kills_of_both_ends_and_splits(new_cluster, far):
    near, chance, stop = new_cluster(), random.Random(2), threading.Event()
    near.run("config", "set", "shard_split_bytes", 1 << 20)
    bucket = near.new_bucket()
    mirror(near, far, "add", bucket, f"{far.endpoint}/{bucket}")

    def load():
        with crushstore.connect(near.directory) as store:
            source = store.bucket(bucket)
            while not stop.wait(0.01):
                key = f"folder/{chance.randrange(400)}"
                source.put(key, chance.randbytes(30_000))
                if chance.random() < 0.3:
                    source.rename(key, f"other/{chance.randrange(50)}") if chance.random() < 0.5 else source.delete(key)

    (loading := threading.Thread(target=load)).start()
    try:
        eventually(lambda: far.s3().list_objects_v2(Bucket=bucket)["KeyCount"] > 20)
        far.kill()
        eventually(lambda: "mirror_stuck" in [problem["code"] for problem in near.status()["problems"]])
        assert "does not answer" in near.fails("mirror", "wait", bucket, "--timeout", 1)
        far.up()
        os.kill(near.pid("runner"), signal.SIGKILL)
        os.kill(near.pid("osd.0"), signal.SIGKILL)
        with crushstore.connect(near.directory) as store:
            eventually(lambda: len(store.bucket(bucket, fresh=True).info.shards) > 16)
    finally:
        stop.set()
        loading.join()
    near.run("mirror", "wait", bucket, "--timeout", 90)
    ours, theirs = ({key: facts[0] for key, facts in survey(each, bucket).items()} for each in (near, far))
    assert ours == theirs
