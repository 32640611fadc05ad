"""The mount and S3 see the same files."""

import base64
import hashlib
import io
import os
import random
import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from tests.cluster import needs
from tests.fuse_mount.calls import fails, opened

MIB = 1 << 20


@pytest.fixture(scope="module")
def s3(cluster):
    return cluster.s3()


@pytest.fixture
def at(pair, here):
    return lambda name: {"Bucket": pair[0].bucket, "Key": f"{here.name}/{name}"}


def keys(s3, bucket, prefix=""):
    return [row["Key"] for row in s3.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])]


@pytest.mark.parametrize("size", [0, 1000, 9 * MIB])
def test_files_are_objects_and_objects_are_files(s3, at, here, size):
    data = random.Random(size).randbytes(size)
    (here / "out").write_bytes(data)
    assert s3.get_object(**at("out"))["Body"].read() == data
    assert not (here / "deep").exists()
    s3.put_object(**at("deep/er/in"), Body=data)
    assert (here / "deep/er/in").read_bytes() == data
    file, folder = (here / "deep/er/in").stat(), (here / "deep").stat()
    assert (file.st_uid, file.st_gid, file.st_mode, folder.st_mode) == (os.getuid(), os.getgid(), 0o100644, 0o40755)


def test_a_change_gives_a_new_etag_and_keeps_the_metadata(s3, at, here):
    data = bytearray(9 * MIB)
    etags = [s3.put_object(**at("file"), Body=bytes(data), Metadata={"kept": "yes"}, ChecksumAlgorithm="CRC32")["ETag"]]
    for offset in (5, 5 * MIB):
        with opened(here / "file") as file:
            os.pwrite(file, b"x", offset)
        data[offset] = ord("x")
        got = s3.get_object(**at("file"), ChecksumMode="ENABLED")
        assert (got["Body"].read(), got["Metadata"]["kept"]) == (data, "yes")
        etags.append(got["ETag"])
    assert len(set(etags)) == 3
    os.chmod(here / "file", 0o600)
    assert s3.head_object(**at("file"))["ETag"] == etags[-1]


def test_a_put_replaces_only_one_name_of_a_hard_linked_file(s3, at, here):
    (here / "a").write_bytes(b"linked")
    os.link(here / "a", here / "b")
    assert s3.get_object(**at("b"))["Body"].read() == b"linked"
    s3.put_object(**at("a"), Body=b"put")
    assert ((here / "a").read_bytes(), (here / "b").read_bytes()) == (b"put", b"linked")


def test_an_implied_folder_acts_as_a_real_one(s3, at, here):
    for name in ("one/two/file", "other/file"):
        s3.put_object(**at(name), Body=b"x")
    os.unlink(here / "other/file")
    assert os.listdir(here / "other") == []
    number = (here / "one").stat().st_ino
    os.chmod(here / "one/two", 0o700)
    os.rename(here / "one", here / "other")
    assert ((here / "other").stat().st_ino, (here / "other/two").stat().st_mode) == (number, 0o40700)
    shutil.rmtree(here / "other")
    assert keys(s3, at("")["Bucket"], here.name) == [f"{here.name}/"]


def test_every_key_shows_under_some_name(s3, mount):
    odd = ["a", "a/b", "a//b", "../k", "./k", "/x", "c/.", "c/..", "l" * 300, "é" * 200 + "/x", "\uefc3\uefa9", "/"]
    for key in odd:
        s3.put_object(Bucket=mount.bucket, Key=key, Body=key.encode() if key != "/" else b"")
    paths = {path.read_text(): path for path in mount.path.rglob("*") if path.is_file()}
    assert sorted(paths) == sorted(odd[:-1])
    assert paths["a"] == mount / "a"
    mount.remount()
    assert {key: path.read_text() for key, path in paths.items()} == {key: key for key in paths}
    mount.sh("find . -mindepth 1 -delete")
    assert keys(s3, mount.bucket) == []


def test_names_that_are_not_utf8_come_back_as_they_were(s3, at, here, there):
    names = [b"caf\xe9", "caf\uefe9".encode(), "café".encode(), b"\xff" * 255, b"line\nbreak"]
    for name in names:
        (here / os.fsdecode(name)).write_bytes(name)
    assert {os.fsencode(path.name): path.read_bytes() for path in there.iterdir()} == {name: name for name in names}
    assert s3.get_object(**at("caf\uefe9"))["Body"].read() == b"caf\xe9"


def test_each_flush_is_a_version(s3, mount):
    s3.put_bucket_versioning(Bucket=mount.bucket, VersioningConfiguration={"Status": "Enabled"})
    (mount / "file").write_bytes(b"one")
    with opened(mount / "file", os.O_WRONLY | os.O_APPEND) as file:
        os.write(file, b" two")
    with fails("EPERM"):
        os.link(mount / "file", mount / "link")
    with opened(mount / "file", os.O_WRONLY | os.O_APPEND) as file:
        os.rename(mount / "file", mount / "moved")
        os.write(file, b" three")
    assert [(path.name, path.read_bytes()) for path in mount.path.iterdir()] == [("moved", b"one two three")]
    os.unlink(mount / "moved")
    versions = s3.list_object_versions(Bucket=mount.bucket, Prefix="file")["Versions"]
    bodies = [s3.get_object(Bucket=mount.bucket, Key="file", VersionId=row["VersionId"])["Body"] for row in versions]
    assert [body.read() for body in bodies] == [b"one two", b"one"]


def test_a_retained_version_outlives_whatever_the_mount_does(s3, cluster, new_mount):
    bucket = f"locked-{os.urandom(4).hex()}"
    s3.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=True)
    retention = {"ObjectLockMode": "COMPLIANCE", "ObjectLockRetainUntilDate": datetime.now(UTC) + timedelta(days=1)}
    version = s3.put_object(Bucket=bucket, Key="file", Body=b"retained", **retention)["VersionId"]
    new_mount(cluster, bucket).sh("echo more >> file; truncate -s 1 file; mv file moved; rm moved")
    assert s3.get_object(Bucket=bucket, Key="file", VersionId=version)["Body"].read() == b"retained"


def test_an_encrypted_object_is_listed_and_cannot_be_opened(s3, at, here):
    key = bytes(32)
    s3.put_object(
        **at("secret"),
        Body=b"secret",
        SSECustomerAlgorithm="AES256",
        SSECustomerKey=base64.b64encode(key).decode(),
        SSECustomerKeyMD5=base64.b64encode(hashlib.md5(key).digest()).decode(),
    )
    assert os.listdir(here) == ["secret"]
    for flags in (os.O_RDONLY, os.O_WRONLY | os.O_TRUNC):
        with fails("EACCES"):
            os.open(here / "secret", flags)
    os.unlink(here / "secret")


@pytest.fixture
def rclone(cluster):
    needs("rclone")
    settings = {"TYPE": "s3", "PROVIDER": "Other", "ENDPOINT": cluster.endpoint, "ENV_AUTH": "true"}
    env = cluster.env | {f"RCLONE_CONFIG_STORE_{name}": value for name, value in settings.items()}
    return lambda *arguments: subprocess.run(["rclone", *map(str, arguments)], env=env, check=True)


def test_rclone_sees_an_edit_of_the_same_size_and_an_append_to_a_multipart_file(pair, here, rclone, tmp_path):
    remote = f"store:{pair[0].bucket}/{here.name}"
    (tmp_path / "small").write_bytes(b"old")
    (tmp_path / "parts").write_bytes(bytes(6 * MIB))
    rclone("copy", "--s3-upload-cutoff=5M", tmp_path, remote)
    with open(here / "small", "r+b") as small, open(here / "parts", "ab") as parts:
        small.write(b"new")
        parts.write(b"more")
    rclone("sync", remote, tmp_path)
    assert [(tmp_path / name).read_bytes() for name in ("small", "parts")] == [b"new", bytes(6 * MIB) + b"more"]


@pytest.mark.parametrize("how", [[], ["--disable=copy"]], ids=["on the server", "through rclone"])
def test_rclone_carries_links_modes_owners_and_times(pair, here, rclone, how):
    def facts(path):
        found = path.lstat()
        return found.st_mode, found.st_uid, found.st_gid, found.st_mtime_ns, found.st_size

    (tree := here / "tree").mkdir()
    (tree / "file").write_bytes(b"private")
    (tree / "file").chmod(0o640)
    (tree / "link").symlink_to("file")
    os.mkfifo(tree / "pipe")
    for path in tree.iterdir():
        if os.geteuid() == 0:
            os.chown(path, 1234, 99, follow_symlinks=False)
        os.utime(path, ns=(10**18, 10**18 + 123456789), follow_symlinks=False)
    remote = f"store:{pair[0].bucket}/{here.name}"
    rclone("sync", "-M", *how, f"{remote}/tree", f"{remote}/copy")
    rclone("check", "--download", f"{remote}/tree", f"{remote}/copy")
    assert {path.name: facts(path) for path in (here / "copy").iterdir()} == {p.name: facts(p) for p in tree.iterdir()}
    assert os.readlink(here / "copy/link") == "file"


def test_what_s3fs_writes_is_understood(s3, at, here):
    s3.put_object(**at("link"), Body=b"target", Metadata={"mode": "41471", "uid": "7", "gid": "8", "mtime": "5"})
    s3.put_object(**at("file"), Body=b"x", Metadata=(given := {"mode": "33152", "mtime": "1700000000.5"}))
    assert os.readlink(here / "link") == "target" and s3.get_object(**at("link"))["Body"].read() == b"target"
    assert ((here / "file").stat().st_mode, (here / "file").stat().st_mtime) == (0o100600, 1700000000.5)
    assert s3.head_object(**at("file"))["Metadata"] == given
    os.chmod(here / "file", 0o400)
    assert s3.head_object(**at("file"))["Metadata"]["mode"] == "0100400"


@pytest.mark.parametrize("way", ["small", "large", "parts", "copy", "linked", "own mode"])
def test_an_upload_over_a_private_file_keeps_its_owner_and_mode(s3, at, here, there, way):
    owner = (1234, 99) if os.geteuid() == 0 else (os.getuid(), os.getgid())
    (here / "file").write_bytes(b"private")
    if way == "linked":
        os.link(here / "file", here / "other")
    os.chown(here / "file", *owner)
    os.chmod(here / "file", 0o4600)
    if way == "parts":
        s3.upload_fileobj(io.BytesIO(bytes(9 * MIB)), **at("file"))
    elif way == "copy":
        s3.put_object(**at("source"), Body=bytes(MIB))
        s3.copy_object(**at("file"), CopySource=at("source"))
    else:
        metadata = {"mode": "640"} if way == "own mode" else {}
        s3.put_object(**at("file"), Body=bytes(MIB if way == "large" else 1), Metadata=metadata)
    found = (there / "file").stat()
    assert (found.st_uid, found.st_gid, found.st_mode) == (*owner, 0o100640 if way == "own mode" else 0o100600)
