import base64
import hashlib
import random
import zlib

import pytest

import crushstore
from tests.gateway.rig import MIB, keys, read, refused

BODIES = [random.Random(1).randbytes(5 * MIB + 1), b"tail"]
KEY = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": b"k" * 32}
OTHER_KEY = KEY | {"SSECustomerKey": b"o" * 32}


def upload(s3, bucket, bodies, create=None, each=None):
    """Return the arguments that complete it."""
    names = {"Bucket": bucket, "Key": "key"}
    names["UploadId"] = s3.create_multipart_upload(**names, **create or {})["UploadId"]
    parts = []
    for index, body in enumerate(bodies):
        sent = s3.upload_part(**names, PartNumber=2 * index + 1, Body=body, **each or {})
        fields = {name: value for name, value in sent.items() if name.startswith(("ETag", "Checksum"))}
        parts.append(fields | {"PartNumber": 2 * index + 1})
    return names | {"MultipartUpload": {"Parts": parts}}


def test_the_last_part_wins_and_the_etag_is_that_of_aws(s3, bucket):
    plan = upload(s3, bucket, [BODIES[0], b"first try"], {"Metadata": {"a": "b"}})
    names = {name: plan[name] for name in ("Bucket", "Key", "UploadId")}
    etag = s3.upload_part(**names, PartNumber=3, Body=BODIES[1])["ETag"]
    with refused("InvalidPart"):
        s3.complete_multipart_upload(**plan)
    listed = s3.get_paginator("list_parts").paginate(**names, PaginationConfig={"PageSize": 1}).build_full_result()
    assert [(part["PartNumber"], part["Size"]) for part in listed["Parts"]] == [(1, len(BODIES[0])), (3, 4)]
    plan["MultipartUpload"]["Parts"][1] = {"PartNumber": 3, "ETag": etag}
    expected = hashlib.md5(b"".join(hashlib.md5(body).digest() for body in BODIES)).hexdigest()
    for _ in range(2):
        assert s3.complete_multipart_upload(**plan)["ETag"] == f'"{expected}-2"'
    found = s3.get_object(Bucket=bucket, Key="key")
    assert (found["Body"].read(), found["Metadata"]) == (b"".join(BODIES), {"a": "b"})
    assert read(s3, bucket, "key", PartNumber=2) == BODIES[1]
    assert "Uploads" not in s3.list_multipart_uploads(Bucket=bucket)


def test_bad_lists_of_parts(s3, bucket):
    plan = upload(s3, bucket, [b"small", b"tail"])
    with refused("EntityTooSmall"):
        s3.complete_multipart_upload(**plan)
    with refused("InvalidPartOrder"):
        s3.complete_multipart_upload(**plan | {"MultipartUpload": {"Parts": plan["MultipartUpload"]["Parts"][::-1]}})
    with refused("InvalidArgument"):
        s3.upload_part(Bucket=bucket, Key="key", UploadId=plan["UploadId"], PartNumber=10_001)
    s3.abort_multipart_upload(Bucket=bucket, Key="key", UploadId=plan["UploadId"])
    with refused("NoSuchUpload"):
        s3.complete_multipart_upload(**plan)
    assert keys(s3, bucket) == []


@pytest.mark.parametrize("kind", ["FULL_OBJECT", "COMPOSITE"])
def test_checksums_of_parts_add_up(s3, bucket, kind):
    plan = upload(s3, bucket, BODIES, {"ChecksumAlgorithm": "CRC32", "ChecksumType": kind})
    covered = BODIES if kind == "FULL_OBJECT" else [zlib.crc32(body).to_bytes(4) for body in BODIES]
    expected = base64.b64encode(zlib.crc32(b"".join(covered)).to_bytes(4)).decode() + "-2" * (kind == "COMPOSITE")
    with refused("BadDigest"):
        s3.complete_multipart_upload(**plan, ChecksumCRC32="AAAAAA==")
    assert s3.complete_multipart_upload(**plan, ChecksumCRC32=expected)["ChecksumCRC32"] == expected
    found = s3.get_object_attributes(Bucket=bucket, Key="key", ObjectAttributes=["Checksum", "ObjectParts"])
    assert found["Checksum"] == {"ChecksumCRC32": expected, "ChecksumType": kind}
    assert [part["Size"] for part in found["ObjectParts"]["Parts"]] == list(map(len, BODIES))


@pytest.mark.parametrize("size", [0, 1, 65536, 65537, 3 * 65536])
def test_an_encrypted_object_needs_its_key(s3, bucket, size):
    data = random.Random(size).randbytes(size)
    etag = s3.put_object(Bucket=bucket, Key="key", Body=data, **KEY)["ETag"]
    assert hashlib.md5(data).hexdigest() not in etag
    assert read(s3, bucket, "key", **KEY) == data
    assert s3.list_objects_v2(Bucket=bucket)["Contents"][0]["Size"] == size
    for wrong in {}, OTHER_KEY:
        with refused("InvalidRequest"):
            read(s3, bucket, "key", **wrong)
    with refused("InvalidRequest"):
        s3.copy_object(Bucket=bucket, Key="copy", CopySource=f"{bucket}/key")


def test_encrypted_parts_ranges_and_copies(cluster, s3, bucket):
    whole, chance = b"".join(BODIES), random.Random(2)
    plan = upload(s3, bucket, BODIES, KEY, KEY)
    with refused("InvalidRequest"):
        s3.upload_part(Bucket=bucket, Key="key", UploadId=plan["UploadId"], PartNumber=5, **OTHER_KEY)
    s3.upload_part(Bucket=bucket, Key="key", UploadId=plan["UploadId"], PartNumber=3, Body=BODIES[1], **KEY)
    s3.complete_multipart_upload(**plan)
    edges = [0, 1, 65535, 65536, 4 * MIB, 5 * MIB, 5 * MIB + 1, len(whole) - 1]
    for first, last in (sorted(chance.choices(edges, k=2)) for _ in range(12)):
        assert read(s3, bucket, "key", Range=f"bytes={first}-{last}", **KEY) == whole[first : last + 1]
    source = {"CopySource": f"{bucket}/key"} | {f"CopySource{name}": value for name, value in KEY.items()}
    s3.copy_object(Bucket=bucket, Key="rekeyed", **source, **OTHER_KEY)
    assert read(s3, bucket, "rekeyed", **OTHER_KEY) == whole
    names = {"Bucket": bucket, "Key": "plain"}
    names["UploadId"] = s3.create_multipart_upload(**names)["UploadId"]
    copied = s3.upload_part_copy(**names, PartNumber=1, **source, CopySourceRange=f"bytes=70000-{len(whole) - 2}")
    parts = [{"PartNumber": 1, "ETag": copied["CopyPartResult"]["ETag"]}]
    s3.complete_multipart_upload(**names, MultipartUpload={"Parts": parts})
    assert read(s3, bucket, "plain") == whole[70000:-1]
    assert "encrypted" in cluster.fails("cat", f"{bucket}/key")


def test_what_is_stored_is_sealed(cluster, s3, bucket):
    secret = b"the plain text " * 10_000
    s3.put_object(Bucket=bucket, Key="key", Body=secret, **KEY)
    with crushstore.connect(cluster.directory) as store:
        native = store.bucket(bucket)
        reader = native.open("key", allow_encrypted=True)
        sealed, details = reader.read(), reader.head.details
        assert b"plain text" not in sealed and KEY["SSECustomerKey"] not in b"".join(details.attributes.values())
        segment = 65536 + 28
        for changed in b"x" * 20 + sealed[20:], sealed[:segment], sealed[segment : 2 * segment] + sealed[segment:]:
            native.put("key", changed, details)
            with refused("InternalError"):
                read(s3, bucket, "key", **KEY)
