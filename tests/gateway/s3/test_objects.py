import base64
import datetime
import hashlib
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from email.header import decode_header
from xml.etree import ElementTree

import pytest

from crushstore.host.gateway_counters import read_counters
from tests.cluster import eventually
from tests.gateway.rig import MIB, Raw, keys, read, refused, until_closed

ODD_KEYS = ["+", "%", "%2B", " ", "a b", "cr\rlf\n", "/x", "a//b", "../k", "a", "a/b", "dir/", "é€😀", "<&\">'", "?#"]
ALGORITHMS = ["CRC32", "CRC32C", "CRC64NVME", "SHA1", "SHA256", "SHA512", "XXHASH64", "XXHASH3", "XXHASH128"]


def test_odd_keys_are_stored_and_listed_exactly(s3, raw, bucket):
    for key in ODD_KEYS:
        s3.put_object(Bucket=bucket, Key=key, Body=key.encode())
    expected = sorted(ODD_KEYS, key=str.encode)
    assert [read(s3, bucket, key).decode() for key in expected] == keys(s3, bucket) == expected
    plain = ElementTree.fromstring(raw("GET", f"/{bucket}").body)
    assert [node.text for node in plain.iterfind(".//{*}Key")] == expected
    with refused("404"):
        s3.head_object(Bucket=bucket, Key="dir")
    deleted = s3.delete_objects(
        Bucket=bucket, Delete={"Objects": [{"Key": key} for key in ODD_KEYS if key != "cr\rlf\n"]}
    )
    assert len(deleted["Deleted"]) == len(ODD_KEYS) - 1 and keys(s3, bucket) == ["cr\rlf\n"]


@pytest.mark.parametrize(
    ("operation", "rows"),
    [("list_objects", "Contents"), ("list_objects_v2", "Contents"), ("list_object_versions", "Versions")],
)
def test_pages_that_end_on_a_prefix_neither_repeat_nor_skip(s3, bucket, operation, rows):
    for key in "a+", "b+/1", "b+/2", "b+0", "c %/1", "c %/2/3", "d":
        s3.put_object(Bucket=bucket, Key=key)
    for size in 1, 2, 3:
        pages = s3.get_paginator(operation).paginate(Bucket=bucket, Delimiter="/", PaginationConfig={"PageSize": size})
        found = pages.build_full_result()
        assert [row["Key"] for row in found[rows]] == ["a+", "b+0", "d"]
        assert [row["Prefix"] for row in found["CommonPrefixes"]] == ["b+/", "c %/"]


def test_url_encoding_covers_every_field(s3, raw, bucket):
    for key in "p+a", "p+b", "p+c+1":
        s3.put_object(Bucket=bucket, Key=key)
        s3.create_multipart_upload(Bucket=bucket, Key=key)
    for start in "marker", "list-type=2&start-after", "versions&key-marker", "uploads&key-marker":
        query = f"{start}=p%2Ba&prefix=p%2B&delimiter=%2B&encoding-type=url&max-keys=1&max-uploads=1"
        body = raw("GET", f"/{bucket}?{query}").body
        assert b"<Key>p%2Bb</Key>" in body and b"+" not in body


@pytest.mark.parametrize("size", [5, 5 * MIB])
def test_list_head_and_get_agree(s3, bucket, size):
    data = random.Random(size).randbytes(size)
    s3.put_object(Bucket=bucket, Key="key", Body=data)
    (row,) = s3.list_objects_v2(Bucket=bucket)["Contents"]
    assert (row["ETag"], row["Size"]) == (f'"{hashlib.md5(data).hexdigest()}"', size)
    for found in s3.head_object(Bucket=bucket, Key="key"), s3.get_object(Bucket=bucket, Key="key"):
        assert (found["ETag"], found["ContentLength"], found["LastModified"]) == (
            row["ETag"],
            size,
            row["LastModified"],
        )
    for text, span in ("1-3", slice(1, 4)), ("2-", slice(2, None)), ("-2", slice(-2, None)), ("3-1", slice(None)):
        assert read(s3, bucket, "key", Range=f"bytes={text}") == data[span]
    with refused("InvalidRange"):
        read(s3, bucket, "key", Range=f"bytes={size}-")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_checksums_are_checked_and_kept(s3, bucket, algorithm):
    field, names = f"Checksum{algorithm}", {"Bucket": bucket, "Key": "key"}
    checksum = s3.put_object(**names, Body=b"old", ChecksumAlgorithm=algorithm)[field]
    for body in b"new", bytes(MIB):
        with refused("BadDigest"):
            s3.put_object(**names, Body=body, **{field: checksum})
    found = s3.get_object(**names, ChecksumMode="ENABLED")
    assert (found["Body"].read(), found[field]) == (b"old", checksum)
    assert s3.copy_object(Bucket=bucket, Key="copy", CopySource=names)["CopyObjectResult"][field] == checksum


@pytest.mark.parametrize("size", [3, 5 * MIB])
def test_a_wrong_content_md5_leaves_the_old_object(s3, bucket, size):
    digest = base64.b64encode(hashlib.md5(bytes(size)).digest()).decode()
    s3.put_object(Bucket=bucket, Key="key", Body=bytes(size), ContentMD5=digest)
    with refused("BadDigest"):
        s3.put_object(Bucket=bucket, Key="key", Body=b"x" * size, ContentMD5=digest)
    assert read(s3, bucket, "key") == bytes(size)


@pytest.mark.parametrize("size", [100, 10 * MIB])
def test_a_client_that_hangs_up_leaves_the_old_object(s3, raw, bucket, size):
    s3.put_object(Bucket=bucket, Key="key", Body=b"old")
    for framing, start in ({"Content-Length": str(size)}, b""), ({"Transfer-Encoding": "chunked"}, b"%x\r\n" % size):
        connection = raw.begin("PUT", f"/{bucket}/key", framing)
        connection.sendall(start + bytes(size - 1))
        connection.shutdown(socket.SHUT_WR)
        assert until_closed(connection).startswith(b"HTTP/1.1 400 ")
        assert read(s3, bucket, "key") == b"old"


@pytest.mark.parametrize(
    "query", ["nonsense", "acl=&tagging=", "partNumber=1", "uploadId=", "uploadId=x&partNumber=x", "ACL", "restore"]
)
def test_a_strange_query_never_falls_through(s3, raw, bucket, query):
    s3.put_object(Bucket=bucket, Key="key", Body=b"old")
    for method in "PUT", "DELETE":
        assert raw(method, f"/{bucket}/key?{query}", b"new").status in (400, 404, 405, 501)
    assert read(s3, bucket, "key") == b"old"


def test_what_is_missing_is_refused(s3, raw, bucket):
    for target in "?website", "?logging", "?replication", "/key?torrent":
        assert raw("GET", f"/{bucket}{target}").code == "NotImplemented"
    for option in {"WebsiteRedirectLocation": "/x"}, {"WriteOffsetBytes": 0}:
        with refused("NotImplemented"):
            s3.put_object(Bucket=bucket, Key="key", **option)
    with refused("InvalidStorageClass"):
        s3.put_object(Bucket=bucket, Key="key", StorageClass="GLACIER")
    assert keys(s3, bucket) == []


def test_a_resumed_upload_does_not_replace_the_file_with_its_tail(s3, raw, bucket):
    s3.put_object(Bucket=bucket, Key="key", Body=b"012345")
    assert raw("PUT", f"/{bucket}/key", b"6789", {"Content-Range": "bytes 6-9/10"}).code == "NotImplemented"
    assert read(s3, bucket, "key") == b"012345"


def test_of_two_gateways_that_race_exactly_one_wins(cluster, raw, bucket, second_gateway):
    gateways = [raw, Raw(second_gateway, cluster.access_key, cluster.secret_key)]

    def race(key, condition):
        def put(number):
            return gateways[number % 2]("PUT", f"/{bucket}/{key}", f"{number} {condition}".encode(), condition)

        answers = list(threads.map(put, range(6)))
        assert sorted(answer.status for answer in answers) == [200] + [412] * 5
        (etag,) = [answer.headers["ETag"] for answer in answers if answer.status == 200]
        assert raw("HEAD", f"/{bucket}/{key}").headers["ETag"] == etag
        return etag

    with ThreadPoolExecutor(6) as threads:
        for key in range(10):
            race(key, {"If-Match": race(key, {"If-None-Match": "*"})})


def test_conditional_reads_and_deletes(s3, bucket):
    names, past = {"Bucket": bucket, "Key": "key"}, datetime.datetime(2000, 1, 1)
    etag = s3.put_object(**names, Body=b"body")["ETag"]
    assert read(s3, bucket, "key", IfMatch=etag, IfUnmodifiedSince=past) == b"body"
    with refused("304"):
        s3.get_object(**names, IfNoneMatch=f'"x", {etag}', IfModifiedSince=past)
    with refused("PreconditionFailed"):
        s3.get_object(**names, IfUnmodifiedSince=past)
    for condition in {"IfMatch": '"x"'}, {"IfMatchSize": 5}, {"IfMatchLastModifiedTime": past}:
        with refused("PreconditionFailed"):
            s3.delete_object(**names, **condition)
    batch = s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": "key", "ETag": '"x"'}]})
    assert batch["Errors"][0]["Code"] == "PreconditionFailed"
    s3.delete_object(**names, IfMatch=etag, IfMatchSize=4)
    assert keys(s3, bucket) == []


def test_metadata_comes_back_as_from_aws(s3, raw, bucket):
    headers, _ = raw.sign("PUT", f"/{bucket}/key", b"", {"X-Amz-Meta-MiXed": "Café ☕", "Cache-Control": "no-cache"})
    assert (
        raw.send("PUT", f"/{bucket}/key", b"", {name: value.encode() for name, value in headers.items()}).status == 200
    )
    s3.copy_object(Bucket=bucket, Key="copy", CopySource=f"{bucket}/key")
    for key in "key", "copy":
        found = s3.head_object(Bucket=bucket, Key=key)
        assert decode_header(found["Metadata"]["mixed"]) == [("Café ☕".encode(), "utf-8")]
        assert found["CacheControl"] == "no-cache"


def test_an_override_cannot_add_a_header(s3, bucket):
    s3.put_object(Bucket=bucket, Key="key")
    with refused("InvalidArgument"):
        s3.get_object(Bucket=bucket, Key="key", ResponseContentType="a\r\nSet-Cookie: b")


def test_limits(s3, raw, bucket):
    s3.put_object(Bucket=bucket, Key="é" * 512, Metadata={"a": "x" * 2047})
    with refused("KeyTooLongError"):
        s3.put_object(Bucket=bucket, Key="é" * 512 + "x")
    with refused("MetadataTooLarge"):
        s3.put_object(Bucket=bucket, Key="key", Metadata={"a": "x" * 2048})
    with refused("InvalidTag"):
        s3.put_object(Bucket=bucket, Key="key", Tagging="&".join(f"{n}=x" for n in range(11)))
    # These are refused on the strength of the length, before any of the body is sent.
    for target, size, code in ("/key", (5 << 30) + 1, b"EntityTooLarge"), ("?cors", MIB, b"MaxMessageLengthExceeded"):
        assert code in until_closed(raw.begin("PUT", f"/{bucket}{target}", {"Content-Length": str(size)}))
    for body in b"<Delete>" + b"<a>" * 10_000, b'<!DOCTYPE d [<!ENTITY a "b">]><Delete/>':
        assert raw("POST", f"/{bucket}?delete", body).code == "MalformedXML"


def test_xml_as_people_save_it(s3, raw, bucket):
    text = '<?xml version="1.0"?>\r\n<Tagging>\r\n <TagSet><Tag><Key>é k</Key><Value/></Tag></TagSet>\r\n</Tagging>'
    for body in text.encode(), text.encode("utf-8-sig"), text.encode("utf-16"), b"\n" + text.encode():
        assert raw("PUT", f"/{bucket}?tagging", body).status == 204
        assert s3.get_bucket_tagging(Bucket=bucket)["TagSet"] == [{"Key": "é k", "Value": ""}]


def test_the_command_line_and_s3_share_files(cluster, s3, bucket, tmp_path):
    (tmp_path / "page.html").write_text("<p>")
    cluster.run("put", tmp_path / "page.html", f"{bucket}/page.html")
    found = s3.get_object(Bucket=bucket, Key="page.html")
    assert (found["Body"].read(), found["ContentType"]) == (b"<p>", "text/html")
    s3.put_object(Bucket=bucket, Key="dir/é", Body=b"from s3")
    assert cluster.run("cat", f"{bucket}/dir/é").stdout == "from s3"


def test_health_and_counters(cluster, raw):
    def counted():
        gateways = read_counters(cluster.folder)
        return [each.operations["Health"] for each in gateways if "Health" in each.operations]

    assert raw.send("GET", "/-/health").status == 200
    health = eventually(counted)[0]
    assert health.statuses[200] >= 1 and sum(health.latencies) == sum(health.statuses.values())


def test_stalled_uploads_do_not_starve_another(s3, raw, bucket):
    stalled = [raw.begin("PUT", f"/{bucket}/stalled", {"Content-Length": str(100 * MIB)}) for _ in range(100)]
    for connection in stalled:
        connection.sendall(bytes(100_000))
    data = random.Random(0).randbytes(5 * MIB)
    s3.put_object(Bucket=bucket, Key="key", Body=data)
    assert read(s3, bucket, "key") == data
    for connection in stalled:
        connection.close()
    assert keys(s3, bucket) == ["key"]


def test_headers_may_travel_in_the_query(s3, raw, bucket):
    s3.put_object(Bucket=bucket, Key="key", Body=b"body")
    assert raw("PUT", f"/{bucket}/copy?X-Amz-Copy-Source={bucket}%2Fkey").status == 200
    assert read(s3, bucket, "copy") == b"body"
