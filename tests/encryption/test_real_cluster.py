"""Encryption through every front end of a real cluster, and the loss of its keys. The tests run in order."""

import base64
import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import fsspec
import pytest

from tests.fuse_mount.conftest import new_mount  # noqa: F401
from tests.gateway.rig import MIB, read, refused
from tests.hosts import join, open_cluster

MARK = b"salary of 12345;"
FILES = {"empty": b"", "small": MARK * 10, "large": MARK * (5 * MIB // len(MARK) + 1)}
OWN = {"ServerSideEncryption": "AES256"}
NAMED = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "hr"}
CUSTOMER = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": "k" * 32}


def encryption_of(answer):
    return {name: answer[name] for name in NAMED if name in answer}


def holders(folder, data):
    return [path for path in folder.rglob("*") if path.is_file() and data in path.read_bytes()]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def cluster(new_module_cluster):
    return open_cluster(new_module_cluster)


@pytest.fixture(scope="module")
def s3(cluster):
    return cluster.s3(signature_version="s3v4")


def test_until_it_is_enabled_a_request_is_refused_with_what_to_do(cluster, s3):
    s3.create_bucket(Bucket="clear")
    for body in FILES.values():
        with pytest.raises(s3.exceptions.ClientError, match=r"InvalidRequest.*encryption enable --recovery-file"):
            s3.put_object(Bucket="clear", Key="k", Body=body, **OWN)
    for command in ("default", "clear"), ("key", "add", "hr"), ("rotate",):
        assert "encryption enable --recovery-file" in cluster.fails("encryption", *command)
    assert "lost with the data" in cluster.fails("encryption", "enable", "--recovery-file", cluster.directory / "r")


def test_the_example_of_the_docs(cluster, home):
    example = re.search(r"```sh\n(.*?)```", (Path(__file__).parents[2] / "docs/encryption.md").read_text(), re.DOTALL)
    done = subprocess.run(["sh", "-ec", example[1]], env=cluster.base_env, cwd=home, capture_output=True, text=True)
    assert done.returncode == 0 and Path("/etc/os-release").read_text() in done.stdout, done.stderr
    cluster.run("encryption", "key", "add", "hr")
    status = cluster.json("encryption", "status")
    assert (status["generation"], status["keys"], status["buckets"]) == (2, ["hr"], {"payroll": ""})
    assert {os.stat(path).st_mode & 0o777 for path in (status["key_file"], home / "crushstore.recovery")} == {0o600}
    assert "already enabled" in cluster.fails("encryption", "enable", "--recovery-file", home / "another")


@pytest.mark.parametrize(
    ("bucket", "asked", "got"), [("clear", OWN, OWN), ("payroll", NAMED, NAMED), ("payroll", {}, OWN)]
)
def test_objects_ranges_parts_and_copies(s3, bucket, asked, got):
    for key, data in FILES.items():
        put = s3.put_object(Bucket=bucket, Key=key, Body=data, **asked)
        assert put["ETag"] == f'"{hashlib.md5(data).hexdigest()}"' and read(s3, bucket, key) == data
        assert encryption_of(put) == encryption_of(s3.head_object(Bucket=bucket, Key=key)) == got
    assert read(s3, bucket, "large", Range="bytes=4194000-4195000") == FILES["large"][4194000:4195001]
    names = {"Bucket": bucket, "Key": "parts"}
    names["UploadId"] = s3.create_multipart_upload(**names, **asked)["UploadId"]
    first = s3.upload_part_copy(**names, PartNumber=1, CopySource=f"{bucket}/large")
    second = s3.upload_part(**names, PartNumber=2, Body=MARK)
    parts = [{"PartNumber": 1, "ETag": first["CopyPartResult"]["ETag"]}, {"PartNumber": 2, "ETag": second["ETag"]}]
    done = s3.complete_multipart_upload(**names, MultipartUpload={"Parts": parts})
    assert [encryption_of(each) for each in (first, second, done)] == [got] * 3
    s3.copy_object(Bucket="payroll", Key="copy", CopySource=f"{bucket}/parts", **CUSTOMER)
    assert read(s3, "payroll", "copy", **CUSTOMER) == read(s3, bucket, "parts") == FILES["large"] + MARK
    s3.delete_object(Bucket="payroll", Key="copy")


def test_bad_requests_for_a_key(s3):
    for code, asked in [
        ("KMS.NotFoundException", NAMED | {"SSEKMSKeyId": "other"}),
        ("InvalidArgument", {"ServerSideEncryption": "aws:kms"}),
        ("InvalidArgument", OWN | {"SSEKMSKeyId": "hr"}),
        ("InvalidArgument", OWN | CUSTOMER),
        ("NotImplemented", NAMED | {"SSEKMSEncryptionContext": "e30="}),
    ]:
        for call in s3.put_object, s3.create_multipart_upload:
            with refused(code):
                call(Bucket="clear", Key="refused", **asked)


def test_a_default_and_a_policy_that_demands_a_key_over_s3(s3):
    s3.create_bucket(Bucket="strict")
    default = {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": "hr"}
    rules = {"Rules": [{"ApplyServerSideEncryptionByDefault": default, "BucketKeyEnabled": True}]}
    s3.put_bucket_encryption(Bucket="strict", ServerSideEncryptionConfiguration=rules)
    assert s3.get_bucket_encryption(Bucket="strict")["ServerSideEncryptionConfiguration"] == rules
    s3.delete_bucket_encryption(Bucket="strict")
    with refused("ServerSideEncryptionConfigurationNotFoundError"):
        s3.get_bucket_encryption(Bucket="strict")
    condition = {"StringNotEquals": {"s3:x-amz-server-side-encryption": "AES256"}}
    deny = {"Effect": "Deny", "Principal": "*", "Action": "s3:PutObject", "Resource": "*", "Condition": condition}
    names = {"Bucket": "strict", "Key": "k"}
    clear, sealed = (s3.create_multipart_upload(**names, **asked)["UploadId"] for asked in ({}, OWN))
    s3.put_bucket_policy(Bucket="strict", Policy=json.dumps({"Statement": deny}))
    s3.upload_part(**names, UploadId=sealed, PartNumber=1, Body=MARK)
    with refused("AccessDenied"):
        s3.upload_part(**names, UploadId=clear, PartNumber=1, Body=MARK)


def test_the_mount_reads_and_edits(cluster, s3, new_mount):  # noqa: F811
    mount = new_mount(cluster, "payroll")
    for key, data in FILES.items():
        assert (mount / key).read_bytes() == data
        shutil.copy(mount / key, mount / "edited")
        for offset in 7, len(data):
            with open(mount / "edited", "r+b") as file:
                os.pwrite(file.fileno(), MARK, offset)
            data = data[:offset].ljust(offset, b"\0") + MARK + data[offset + len(MARK) :]
        got = s3.get_object(Bucket="payroll", Key="edited")
        assert (got["Body"].read(), encryption_of(got)) == (data, OWN)


def test_a_user_who_is_logged_in_reads_writes_and_mounts(cluster, new_cluster, new_mount):  # noqa: F811
    away = new_cluster(start=False)
    trust = ("--ca", cluster.aws["AWS_CA_BUNDLE"]) if "AWS_CA_BUNDLE" in cluster.aws else ()
    away.run("login", cluster.endpoint, *trust, env=away.base_env | cluster.aws)
    mount = new_mount(away, "payroll")
    for key, data in FILES.items():
        assert (mount / key).read_bytes() == away.run("cat", f"payroll/{key}", text=False).stdout == data
        (mount / "away").write_bytes(data)
        with open(mount / "away", "ab") as file:
            file.write(MARK)
        assert cluster.run("cat", "payroll/away", text=False).stdout == data + MARK


def test_fsspec_commands_and_jobs(cluster, s3):
    fs = fsspec.filesystem("crush", directory=cluster.directory, skip_instance_cache=True)
    for _ in range(2):
        with fs.open("payroll/in/log", "ab") as file:
            file.write(MARK + b"\n")
    fs.pipe("payroll/in/whole", MARK + b"\n")
    cluster.run("mapreduce", "--input", "payroll/in", "--output", "payroll/out", "--mapper", "cat", "--reducer", "cat")
    assert b"".join(fs.cat(fs.glob("payroll/out/part*")).values()).count(MARK) == 3
    cluster.run("mv", "payroll/in/log", "clear/log")
    assert encryption_of(s3.head_object(Bucket="clear", Key="log")) == OWN


def test_no_byte_and_no_key_is_in_the_clusters_folder(cluster, home):
    key_file = Path(cluster.json("encryption", "status")["key_file"])
    (master,) = json.loads(key_file.read_text())["keys"]
    texts = master["key"], json.loads((home / "crushstore.recovery").read_text())["recovery_key"]
    for secret in MARK, *map(str.encode, texts), *map(base64.b64decode, texts):
        assert not holders(cluster.directory, secret)


def test_another_host_reads_and_stores_no_key(cluster, new_cluster):
    other = join(new_cluster, cluster, "b", "127.0.0.2", osds=0)
    other.run("encryption", "rotate")
    assert other.run("cat", "payroll/small", text=False).stdout == FILES["small"]
    assert other.json("encryption", "status")["key_file"] is None


def test_a_lost_key_file_gives_errors_until_the_recovery_file_replaces_it(cluster, home):
    cluster.run("encryption", "key-file", home / "moved.key")
    cluster.run("cat", "payroll/small")
    (home / "moved.key").unlink()
    for key in "small", "large":
        assert "--recovery-file" in cluster.fails("cat", f"payroll/{key}")
    assert "large" in cluster.run("ls", "payroll").stdout
    (home / "wrong").write_text(json.dumps({"format": 1, "cluster": "c", "recovery_key": "A" * 43 + "="}))
    assert "is not the one" in cluster.fails("encryption", "rotate", "--recovery-file", home / "wrong")
    cluster.run("encryption", "rotate", "--recovery-file", home / "crushstore.recovery")
    assert cluster.run("cat", "payroll/large", text=False).stdout == FILES["large"]


def test_the_disks_and_the_first_recovery_file_bring_everything_back(cluster, home, new_cluster):
    cluster.run("cp", "payroll/small", "payroll/latest")
    cluster.down()
    (home / "moved.key").unlink()
    disks = [shutil.move(path, home) for path in cluster.directory.glob("osd.*")]
    again = new_cluster(start=False)
    recovery = ("--recovery-file", home / "crushstore.recovery")
    again.run("recover", "--data", *disks, *recovery, "--port", again.port, "--detach")
    for key, data in (FILES | {"latest": FILES["small"]}).items():
        assert read(again.s3(), "payroll", key) == data
