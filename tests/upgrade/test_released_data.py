"""What release 0.1.0 stored opens whole, and can be worked on. The tests share one copy, and the first only reads."""

import hashlib
import json
import subprocess
import tarfile
from pathlib import Path

import pytest
from botocore.exceptions import ClientError

import crushstore
from crushstore.placement.features import KNOWN_FEATURES
from tests.cluster import eventually, needs
from tests.upgrade.survey import CUSTOMER_KEY, content, digest, s3_client, survey

MIB = 1 << 20


@pytest.fixture(scope="module")
def released(new_module_cluster, tmp_path_factory):
    place = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        archive.extractall(place)
    cluster = new_module_cluster(directory=place / "cluster")
    cluster.expected = json.loads((place / "survey.json").read_text())
    return cluster


@pytest.fixture(scope="module")
def store(released):
    with crushstore.connect(released.directory) as store:
        yield store


def differences(old, new, path=""):
    """A later release may report further fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name, value in old.items():
            yield from differences(value, new.get(name, "(absent)"), f"{path}/{name}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}/{index}")
    elif old != new:
        yield f"{path}: 0.1.0 gave {old!r:.300}, and this gives {new!r:.300}"


def exported(cluster, image):
    return cluster.run("image", "export", image, "-", text=False).stdout


def test_every_byte_and_attribute_is_as_it_was(released, store):
    def run(*words):
        return released.run(*words, text=False).stdout

    found = survey(store, released.endpoint, run, released.expected["image_bytes"])
    # The one change that is meant: over S3 a symbolic link holds its target, where 0.1.0 showed an empty file.
    (link,) = (
        each for each in released.expected["buckets"]["files"]["versions"] if each["listed"]["Key"] == "tree/symlink"
    )
    target = b"../caf\xe9"
    etag = hashlib.md5(target).hexdigest()
    link["listed"] |= {"ETag": f'"{etag}"', "Size": len(target)}
    link["get"] |= {"ETag": f'"{etag}"', "ContentLength": len(target), "Body": digest(target)}
    link["attributes"] |= {"ETag": etag, "ObjectSize": len(target)}
    changed = list(differences(released.expected, found))
    assert not changed, "\n".join(changed)


def test_released_data_is_packed_and_reads_the_same(released, store):
    files = store.bucket("files")
    before = {key: files.get(key) for key, _ in files.walk() if not key.startswith("sealed/")}
    assert released.json("pack")["chunks"]["packed"] > 0
    assert {key: files.get(key) for key in before} == before


def test_the_features_are_on_when_it_is_ready(store):
    assert store.client.map.features == KNOWN_FEATURES


def test_keys_policies_and_locks_still_bind(released, store):
    users = {user.name: user for user in store.users.list()}
    bob, admin = s3_client(released.endpoint, users["bob"]), released.s3()
    for key in "shared/file", "granted":
        assert bob.get_object(Bucket="alices", Key=key)["Body"].read() == content(key, 10)
    with pytest.raises(ClientError, match="AccessDenied"):
        bob.get_object(Bucket="alices", Key="private")
    with pytest.raises(ClientError):
        admin.get_object(Bucket="files", Key="sealed/small", **CUSTOMER_KEY | {"SSECustomerKey": "x" * 32})
    for locked in admin.list_object_versions(Bucket="locked")["Versions"]:
        with pytest.raises(ClientError, match="AccessDenied"):
            admin.delete_object(Bucket="locked", Key=locked["Key"], VersionId=locked["VersionId"])
    with pytest.raises(crushstore.MethodError):
        store.users.add("gone", "")


def test_old_files_can_be_changed_and_outlive_the_garbage_of_that(released, store):
    released.run("config", "set", "garbage_delay_seconds", 1)
    s3, files, split = released.s3(), store.bucket("files"), store.bucket("split")
    model = {key: files.get(key) for key, _ in files.walk() if not key.startswith("sealed/")}

    for key, offset in {"inline": 5, "edited": 4 * MIB - 2, "sparse": 15 * MIB, "paged": MIB, "links/large": 7}.items():
        with files.open_file(key) as file:
            file.write([(offset, b"today")])
            file.flush()
        model[key] = model[key][:offset] + b"today" + model[key][offset + 5 :]
    model["tree/large"] = model["links/large"]
    files.copy_from(files.open("large"), "large copy")
    model["large copy"] = model["large"]
    files.put("chunk", model.setdefault("new/file", b"new"))
    files.put("new/file", b"new")
    model["chunk"] = b"new"
    for key in "large", "tree/small", "x//y":
        assert files.delete(key).existed
        del model[key]
    files.rename("parts", "new/parts")
    files.rename("after/", "later/")
    for old, new in ("parts", "new/parts"), ("after/a", "later/a"), ("after/deep/b", "later/deep/b"):
        model[new] = model.pop(old)
    (upload,) = s3.list_multipart_uploads(Bucket="files")["Uploads"]
    where = {"Bucket": "files", "Key": "unfinished", "UploadId": upload["UploadId"]}
    parts = [
        {name: part[name] for name in ("PartNumber", "ETag", "ChecksumCRC32")}
        for part in s3.list_parts(**where)["Parts"]
    ]
    s3.complete_multipart_upload(MultipartUpload={"Parts": parts}, **where)
    model["unfinished"] = content("unfinished part 1", 5 * MIB) + content("unfinished part 2", 200_000)

    split.rename("many/", "moved/")
    versions = store.bucket("versions")
    versions.put("file", b"today")
    (marker,) = s3.list_object_versions(Bucket="versions")["DeleteMarkers"]
    versions.delete("deleted", marker["VersionId"])

    eventually(lambda: not files.usage().garbage_entries, seconds=120)
    found = {key: digest(files.get(key)) for key, _ in files.walk() if not key.startswith("sealed/")}
    assert found == {key: digest(body) for key, body in model.items()}
    moved = {f"moved/{n % 7}/{n}": content(f"many/{n % 7}/{n}", 600) for n in range(240)}
    assert [key for key, _ in split.walk()] == sorted(moved)
    assert split.each("get", moved) == list(moved.values())
    history = [versions.get(each.key, each.head.version) for each in versions.list_versions().versions]
    assert history == [b"under a marker", b"today", *(content("file", size) for size in (30, 200_000, 10))]


def test_old_images_can_be_changed(released, tmp_path):
    needs("qemu-io")
    before, socket = exported(released, "clone"), tmp_path / "nbd"
    with released.popen("image", "serve", "clone", "--socket", socket, stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            subprocess.run(
                ["qemu-io", "-fraw", "-c", "write -P 7 512 1024", f"nbd+unix:///?socket={socket}"], check=True
            )
        finally:
            server.terminate()
    released.run("image", "rollback", "disk@first", "--yes")
    assert digest(exported(released, "disk")) == released.expected["image_bytes"]["disk@first"]
    released.run("image", "remove", "disk", "--snapshots")
    assert digest(exported(released, "clone")) == digest(before[:512] + b"\7" * 1024 + before[1536:])


def test_every_copy_is_sound(released):
    assert released.json("scrub")["damaged"] == 0
