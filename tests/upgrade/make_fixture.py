"""Made `0.1.0.tar.xz`: a stopped cluster that release 0.1.0 wrote, and `survey.json`, what 0.1.0 then saw in it.

It needs qemu-io, and Python 3.11 with that release and boto3:

    git worktree add ../released 6986ffc
    python3.11 -m venv ../released/venv && ../released/venv/bin/pip install ../released boto3
    ../released/venv/bin/python tests/upgrade/make_fixture.py

The archive stands for what users have stored. Never make it again so that a test passes.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from survey import CUSTOMER_KEY, content, digest, s3_client, survey

import crushstore
from crushstore import Change, Details
from crushstore.namespace.records import Posix

MIB = 1 << 20
PORT = 21900
FAR = datetime(2200, 1, 1, tzinfo=UTC)
ODD_KEYS = ["a b+c%20&<d>?#", "café", "cafe\u0301", "雪/☃", "x//y", "../up", "./dot", "/lead", "tab\tx", "k" * 1024]
# The fixture must not carry the name of the machine that made it.
COMMAND = "import socket; socket.gethostname = lambda: 'first'; from crushstore.cli.main import main; main()"

written = {}  # The bytes that each current file must have, by bucket and key.


def run(*words):
    return subprocess.run(
        [sys.executable, "-P", "-c", COMMAND, *map(str, words)], check=True, stdout=subprocess.PIPE
    ).stdout


def put(s3, bucket, key, size, **options):
    body = written[bucket, key] = content(key[:40], size)
    return s3.put_object(Bucket=bucket, Key=key, Body=body, **options)


def upload(s3, key, sizes, *, finish=True, secret=None, **options):
    where = {"Bucket": "files", "Key": key, **(secret or {})}
    where["UploadId"] = s3.create_multipart_upload(ChecksumAlgorithm="CRC32", **where, **options)["UploadId"]
    bodies = [content(f"{key} part {number}", size) for number, size in enumerate(sizes, 1)]
    parts = []
    for number, body in enumerate(bodies, 1):
        part = s3.upload_part(PartNumber=number, Body=body, ChecksumAlgorithm="CRC32", **where)
        parts.append({"PartNumber": number, "ETag": part["ETag"], "ChecksumCRC32": part["ChecksumCRC32"]})
    if finish:
        s3.complete_multipart_upload(MultipartUpload={"Parts": parts}, **where)
        written["files", key] = b"".join(bodies)


def edit(file, key, *edits):
    """Each is an offset with bytes, or with None to truncate there."""
    model = bytearray(written.get(("files", key), b""))
    for offset, data in edits:
        model.extend(bytes(max(0, offset - len(model))))
        if data is None:
            file.truncate(offset)
            del model[offset:]
        else:
            file.write([(offset, data)])
            model[offset : offset + len(data)] = data
        file.flush()
    file.close()
    written["files", key] = bytes(model)


def posix(mode, **more):
    return Details(posix=Posix(mode, 1234, 567, 10**18 + 1, 10**18 + 2, 10**18 + 3, **more))


def split_shards(store):
    bucket = store.create_bucket("split")
    shards = len(bucket.info.shards)
    run("config", "set", "shard_split_bytes", 8192)
    for number in range(240):
        key = f"many/{number % 7}/{number}"
        bucket.put(key, written.setdefault(("split", key), content(key, 600)))
    while len(store.bucket("split", fresh=True).info.shards) < shards + 6:
        time.sleep(0.5)
    run("config", "set", "shard_split_bytes", 1 << 30)


def files(store, s3):
    s3.create_bucket(Bucket="files")
    for key, size in {
        "empty": 0,
        "folder/": 0,
        "inline": 128 << 10,
        "chunk": (128 << 10) + 1,
        "large": 9 * MIB,
    }.items():
        put(s3, "files", key, size)
    for key in ODD_KEYS:
        put(s3, "files", key, 20)
    headers = {"CacheControl": "no-cache", "ContentDisposition": "inline", "ContentLanguage": "fr", "Expires": FAR}
    described = {"ContentType": "text/x-odd", "Metadata": {"by": "me"}, "Tagging": "a=1&b=2", "ACL": "public-read"}
    put(s3, "files", "small", 5, ChecksumAlgorithm="SHA256", **headers, **described)
    put(s3, "files", "sealed/small", 100, **CUSTOMER_KEY)
    put(s3, "files", "sealed/chunk", 140_000, **CUSTOMER_KEY)
    upload(s3, "sealed/parts", [70_000], secret=CUSTOMER_KEY)
    upload(s3, "parts", [5 * MIB, 1000], Metadata={"kind": "parts"})
    upload(s3, "unfinished", [5 * MIB, 200_000], finish=False, Metadata={"kind": "unfinished"})
    s3.copy_object(Bucket="files", Key="copy", CopySource="files/chunk")
    written["files", "copy"] = written["files", "chunk"]

    bucket = store.bucket("files")
    put(s3, "files", "edited", 5 * MIB)
    across = 4 * MIB - 100, content("across", 300_000)
    edit(bucket.open_file("edited"), "edited", (10, b"patch"), across, (5 * MIB - 7, None), (5 * MIB, b"more"))
    holes = (3, b"front"), (9 * MIB, content("middle", 200_000)), (20 * MIB, None)
    edit(bucket.new_file("sparse", posix(0o100640)), "sparse", *holes)
    # So many runs that the head keeps them in pages.
    edit(bucket.new_file("paged", posix(0o100644)), "paged", *((MIB + n * 50_000, b"%d" % n) for n in range(300)))
    bucket.put("tree/", b"", posix(0o42750))
    bucket.put("tree/symlink", b"", posix(0o120777, target=b"../caf\xe9"))
    bucket.put("tree/pipe", b"", posix(0o10600))
    for name, size in ("small", 10), ("large", 300_000):
        body = content(name, size)
        bucket.put(f"tree/{name}", body, posix(0o104755, xattrs={b"user.note": b"\x00\xff"}))
        bucket.link(f"tree/{name}", f"links/{name}")
        written["files", f"tree/{name}"] = written["files", f"links/{name}"] = body
    bucket.update("tree/small", Change(xattrs={b"user.later": b"yes"}))
    for name, size in ("a", 10), ("deep/b", 200_000):
        bucket.put(f"before/{name}", written.setdefault(("files", f"after/{name}"), content(name, size)))
    bucket.rename("before/", "after/")
    run("quota", "files", "1G")


def versions_and_locks(s3):
    s3.create_bucket(Bucket="versions")
    put(s3, "versions", "file", 10)
    s3.put_bucket_versioning(Bucket="versions", VersioningConfiguration={"Status": "Enabled"})
    for size in 200_000, 30:
        put(s3, "versions", "file", size)
    s3.put_object(Bucket="versions", Key="deleted", Body=b"under a marker")
    s3.delete_object(Bucket="versions", Key="deleted")
    s3.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
    for mode in "COMPLIANCE", "GOVERNANCE":
        put(s3, "locked", mode.lower(), 10, ObjectLockMode=mode, ObjectLockRetainUntilDate=FAR)
    put(s3, "locked", "held", 10, ObjectLockLegalHoldStatus="ON")
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 3}}
    s3.put_object_lock_configuration(
        Bucket="locked", ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )


def access(store, endpoint):
    s3 = s3_client(endpoint, store.users.add("alice", "alice@example.com"))
    store.users.add("bob", "")
    store.users.add("gone", "")
    store.users.remove("gone")
    where = {"Bucket": "alices"}
    s3.create_bucket(ObjectOwnership="BucketOwnerPreferred", **where)
    put(s3, "alices", "shared/file", 10)
    put(s3, "alices", "private", 10)
    put(s3, "alices", "granted", 10, GrantRead="id=bob")
    allow = {"Effect": "Allow", "Principal": {"AWS": "bob"}, "Action": "s3:GetObject"}
    statement = allow | {"Resource": "arn:aws:s3:::alices/shared/*"}
    s3.put_bucket_policy(Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}), **where)
    s3.put_bucket_tagging(Tagging={"TagSet": [{"Key": "team", "Value": "lab"}]}, **where)
    cors = {"AllowedMethods": ["GET"], "AllowedOrigins": ["https://example.com"]}
    s3.put_bucket_cors(CORSConfiguration={"CORSRules": [cors]}, **where)
    rule = {"ID": "logs", "Status": "Enabled", "Filter": {"Prefix": "logs/"}, "Expiration": {"Days": 30}}
    s3.put_bucket_lifecycle_configuration(LifecycleConfiguration={"Rules": [rule]}, **where)
    s3.put_public_access_block(PublicAccessBlockConfiguration={"BlockPublicAcls": True}, **where)


def images(scratch):
    """Returns the bytes of each."""

    def change(name, base, *writes):
        model, socket = bytearray(base), f"/proc/self/cwd/{name}.sock"
        words = [sys.executable, "-P", "-c", COMMAND, "image", "serve", name, "--socket", socket]
        with subprocess.Popen(words, stdout=subprocess.PIPE) as server:
            server.stdout.readline()
            for offset, length, byte in writes:
                order = f"write -P {byte} {offset} {length}" if byte else f"write -z -u {offset} {length}"
                subprocess.run(["qemu-io", "-f", "raw", "-c", order, f"nbd+unix:///?socket={socket}"], check=True)
                model[offset : offset + length] = bytes([byte]) * length
            server.terminate()
        return bytes(model)

    first = content("disk", 5 * MIB) + bytes(6 * MIB) + content("end", MIB)
    (scratch / "raw").write_bytes(first)
    run("image", "import", scratch / "raw", "disk")
    run("image", "snapshot", "disk@first")
    run("image", "clone", "disk@first", "clone")
    return {
        "disk@first": first,
        "disk": change("disk", first, (512, 4096, 1), (4 * MIB - 512, MIB, 2), (MIB, 65536, 0)),
        "clone": change("clone", first, (1024, 512, 3), (8 * MIB, 200_000, 4)),
    }


def check(found, image_bytes):
    """The survey is the test's oracle, so it must itself show what was written."""
    for (bucket, key), body in written.items():
        (seen,) = (
            each
            for each in found["buckets"][bucket]["versions"]
            if each["listed"]["Key"] == key and each["listed"]["IsLatest"]
        )
        assert digest(body) == (seen["get"]["Body"] if "get" in seen else seen["native"]["bytes"]), (bucket, key)
    assert found["image_bytes"] == {name: digest(data) for name, data in image_bytes.items()}


def _nameless(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return None if Path(entry.name).name in ("run", "logs", "admin.curl", "osd.pid") else entry


def main(scratch):
    assert version("crushstore") == "0.1.0"
    folder, endpoint = scratch / "cluster", f"http://127.0.0.1:{PORT}"
    os.environ["CRUSHSTORE_DIR"] = str(folder)
    os.chdir(scratch)  # An image's holder is stored with the path of its socket.
    run("up", "--detach", "--port", PORT)
    try:
        with crushstore.connect() as store:
            s3 = s3_client(endpoint, store.users.admin())
            split_shards(store)
            files(store, s3)
            versions_and_locks(s3)
            access(store, endpoint)
            image_bytes = images(scratch)
            assert store.bucket("files").head("paged").pages
            s3.put_object(Bucket="files", Key="garbage", Body=content("garbage", 200_000))
            s3.delete_object(Bucket="files", Key="garbage")
            found = survey(store, endpoint, run, image_bytes)
    finally:
        run("down")
    check(found, image_bytes)
    (scratch / "survey.json").write_text(json.dumps(found, indent=1))
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz"), "w:xz", preset=7) as archive:
        for name in "cluster", "survey.json":
            archive.add(scratch / name, name, filter=_nameless)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        main(Path(place))
