import base64
import datetime
import hashlib
import random
import subprocess
import time
import zlib
from urllib.parse import urlsplit

import httpx
import pytest

from crushstore.wire.signing import EMPTY_SHA256, presign_url
from tests.cluster import eventually, needs
from tests.gateway.rig import MIB, Raw, keys, read, refused, until_closed


@pytest.fixture
def curl(cluster):
    needs("curl")

    def run(target, *arguments, secret=cluster.secret_key):
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{cluster.access_key}:{secret}"]
        command = ["curl", "-sS", "--noproxy", "*", *signing, *arguments, cluster.endpoint + target]
        return subprocess.run(command, capture_output=True, check=True).stdout

    return run


def visit(raw, url, method="GET", body=b"", headers=None):
    return raw.send(method, url.removeprefix(raw.endpoint), body, headers)


@pytest.mark.parametrize("size", [0, 100, 5 * MIB])
@pytest.mark.parametrize("style", ["-T", "--data-binary"])
def test_curl_uploads_as_sent(curl, bucket, tmp_path, size, style):
    file, data = tmp_path / "file", (b"a=b&c=%20+\r\n" + random.Random(size).randbytes(size))[:size]
    file.write_bytes(data)
    assert curl(f"/{bucket}/key", "-X", "PUT", style, file if style == "-T" else f"@{file}") == b""
    assert curl(f"/{bucket}/key") == data


def test_curl_signs_the_query_as_typed(curl, bucket):
    assert b"<UploadId>" in curl(f"/{bucket}/a+b?uploads", "-X", "POST")
    assert b"<Key>a+b</Key>" in curl(f"/{bucket}?uploads&prefix=a&delimiter=/")
    assert b"<LocationConstraint" in curl(f"/{bucket}?location")


def test_curl_that_offers_http2_still_sends_its_body(curl, bucket):
    curl(f"/{bucket}/key", "--http2", "-X", "PUT", "--data-binary", "body")
    assert curl(f"/{bucket}/key") == b"body"


def test_a_signature_that_waits_for_the_body_is_still_checked(curl, s3, bucket):
    tagging = "<Tagging><TagSet><Tag><Key>k</Key><Value>v</Value></Tag></TagSet></Tagging>"
    # The last would be NoSuchBucket for the real user.
    for target in f"/{bucket}/key", f"/{bucket}?tagging", "/no-such-bucket/key":
        assert b"SignatureDoesNotMatch" in curl(target, "-X", "PUT", "--data-binary", tagging, secret="wrong")
    assert b"SignatureDoesNotMatch" in curl(f"/{bucket}", "-X", "GET", "--data-binary", "x", secret="wrong")
    assert keys(s3, bucket) == []
    assert curl(f"/{bucket}?tagging", "-X", "PUT", "--data-binary", tagging) == b""
    assert s3.get_bucket_tagging(Bucket=bucket)["TagSet"] == [{"Key": "k", "Value": "v"}]


def test_an_empty_body_signature_covers_only_files(raw, bucket):
    for target, status in (f"/{bucket}/key", 200), (f"/{bucket}?versioning", 403):
        headers, _ = raw.sign("PUT", target, name_hash=False)
        body = b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>"
        assert raw.send("PUT", target, body, headers).status == status


def test_a_hash_that_is_sent_is_checked(raw, s3, bucket):
    assert raw("PUT", f"/{bucket}/key", b"body", payload_hash=EMPTY_SHA256).code == "XAmzContentSHA256Mismatch"
    assert keys(s3, bucket) == []


def test_wrong_and_missing_keys_are_named(cluster, raw, bucket):
    assert Raw(cluster.endpoint, cluster.access_key, "wrong")("GET", "/").code == "SignatureDoesNotMatch"
    assert Raw(cluster.endpoint, "NOBODY", "wrong")("GET", "/").code == "InvalidAccessKeyId"
    assert raw("GET", "/no-such-bucket").code == "NoSuchBucket"
    for method, target in ("GET", "/"), ("GET", f"/{bucket}"), ("PUT", f"/{bucket}/k"), ("PUT", "/new-bucket"):
        assert raw.send(method, target).code == "AccessDenied"


def test_a_signature_covers_the_path_and_every_amz_header(raw, bucket):
    headers, _ = raw.sign("PUT", f"/{bucket}/key")
    assert raw.send("PUT", f"/{bucket}/other", b"", headers).code == "SignatureDoesNotMatch"
    assert raw.send("PUT", f"/{bucket}/key", b"", headers | {"x-amz-acl": "public-read"}).code == "AccessDenied"
    tight = headers | {"Authorization": headers["Authorization"].replace(", ", ",")}
    assert raw.send("PUT", f"/{bucket}/key", b"", tight).status == 200


@pytest.mark.parametrize(("minutes", "code"), [(-16, "RequestTimeTooSkewed"), (16, "RequestTimeTooSkewed"), (10, None)])
def test_clock_skew(raw, monkeypatch, minutes, code):
    then = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=minutes)
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: then)
    assert raw("GET", "/").code == code


@pytest.mark.parametrize("version", ["s3", "s3v4"])
def test_boto3_signs_and_presigns_in_both_versions(cluster, raw, bucket, version):
    client, names = cluster.s3(signature_version=version), {"Bucket": bucket, "Key": "a b+é"}
    client.put_object(**names, Body=b"old", Metadata={"a": "b  c"})
    assert [row["Key"] for row in client.list_objects(Bucket=bucket)["Contents"]] == ["a b+é"]
    put = client.generate_presigned_url("put_object", names)
    assert visit(raw, put, "PUT", b"new").status == 200
    assert visit(raw, put, "DELETE").code == "SignatureDoesNotMatch"
    assert visit(raw, put + "&retention", "PUT").code == "SignatureDoesNotMatch"
    assert visit(raw, put + "&x-amz-acl=public-read", "PUT").code == "SignatureDoesNotMatch"
    answer = visit(raw, client.generate_presigned_url("get_object", names | {"ResponseContentType": "a/b; c=é"}))
    assert (answer.body, answer.headers["Content-Type"].encode("latin-1").decode()) == (b"new", "a/b; c=é")
    brief = client.generate_presigned_url("get_object", names, ExpiresIn=1)
    eventually(lambda: visit(raw, brief).code == "AccessDenied")


@pytest.mark.parametrize("key", ["plain", "a b+%é?#", "../k", "a/./b", "..", "/x//y"])
def test_our_presigned_urls_work_in_plain_curl(cluster, s3, bucket, key):
    needs("curl")
    s3.put_object(Bucket=bucket, Key=key, Body=b"body")
    for now, expected in (time.time(), b"body"), (time.time() - 61, b"expired"):
        url = presign_url(
            cluster.endpoint, bucket, key, cluster.access_key, cluster.secret_key, expires_seconds=60, now=now
        )
        assert expected in subprocess.check_output(["curl", "-sS", "--noproxy", "*", url])


def test_virtual_host_addressing(cluster, s3, bucket, second_gateway):
    raw = Raw(second_gateway, cluster.access_key, cluster.secret_key)
    for host in f"{bucket}.s3.example.com", f"{bucket}.localhost:{urlsplit(second_gateway).port}":
        assert raw("PUT", "/dir/key", host.encode(), {"Host": host}).status == 200
        assert read(s3, bucket, "dir/key") == host.encode()
    assert raw("GET", f"/{bucket}/dir/key", headers={"Host": "s3.example.com"}).status == 200


def send_chunks(raw, target, chunks, *, signed, trailer=None, edit=lambda body: body):
    mode = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD" if signed else "STREAMING-UNSIGNED-PAYLOAD"
    asked = {"Content-Encoding": "aws-chunked,gzip", "x-amz-decoded-content-length": str(sum(map(len, chunks)))}
    asked |= {"x-amz-trailer": "x-amz-checksum-crc32"} if trailer else {}
    headers, link = raw.sign("PUT", target, b"", asked, mode + ("-TRAILER" if trailer else ""))
    body = b""
    for chunk in [*chunks, b""]:
        proof = f";chunk-signature={link('PAYLOAD', EMPTY_SHA256, hashlib.sha256(chunk).hexdigest())}" * signed
        body += f"{len(chunk):x}{proof}\r\n".encode() + chunk + b"\r\n" * bool(chunk)
    if trailer:
        line = f"x-amz-checksum-crc32:{trailer}"
        proof = link("TRAILER", hashlib.sha256(f"{line}\n".encode()).hexdigest())
        body += (f"{line}\r\n" + f"x-amz-trailer-signature:{proof}\r\n" * signed).encode()
    return raw.send("PUT", target, edit(body + b"\r\n"), headers)


def crc32(data):
    return base64.b64encode(zlib.crc32(data).to_bytes(4)).decode()


@pytest.mark.parametrize(("signed", "with_trailer"), [(True, False), (True, True), (False, True)])
def test_aws_chunked_bodies(raw, s3, bucket, signed, with_trailer):
    chunks, target = [b"first" * 40_000, b"second"], f"/{bucket}/key"
    options = {"signed": signed, "trailer": crc32(b"".join(chunks)) if with_trailer else None}
    assert send_chunks(raw, target, chunks, **options).status == 200
    changed = send_chunks(raw, target, chunks, **options, edit=lambda body: body.replace(b"second", b"SECOND"))
    assert changed.code == ("SignatureDoesNotMatch" if signed else "BadDigest")
    cut = send_chunks(raw, target, chunks, **options, edit=lambda body: body.partition(b"second")[0])
    assert cut.code == "IncompleteBody"
    if with_trailer:
        bare = send_chunks(raw, target, chunks, **options, edit=lambda body: body.partition(b"x-amz-checksum")[0])
        assert bare.code == "MalformedTrailerError"
    found = s3.get_object(Bucket=bucket, Key="key")
    assert (found["Body"].read(), found["ContentEncoding"]) == (b"".join(chunks), "gzip")


def test_a_trailer_is_signed_too(raw, bucket):
    def swap(body):
        return body.replace(crc32(b"other").encode(), crc32(b"data").encode())

    answer = send_chunks(raw, f"/{bucket}/key", [b"data"], signed=True, trailer=crc32(b"other"), edit=swap)
    assert answer.code == "SignatureDoesNotMatch"


@pytest.mark.parametrize("size", [0, 10, 9 * MIB])
def test_boto3_over_https_sends_a_trailer(secure_s3, bucket, size):
    data = random.Random(size).randbytes(size)
    assert secure_s3.put_object(Bucket=bucket, Key="key", Body=data)["ChecksumCRC32"] == crc32(data)
    found = secure_s3.get_object(Bucket=bucket, Key="key")
    assert found["Body"].read() == data and "ContentEncoding" not in found


def test_expect_continue(raw, bucket):
    asked = {"Expect": "100-continue", "Content-Length": "0", "Connection": "close"}
    answer = until_closed(raw.begin("PUT", f"/{bucket}/empty", asked))
    assert answer.startswith(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 ")
    for length in "0", "5":
        asked = {"Expect": "100-continue", "Content-Length": length}
        answer = until_closed(raw.begin("PUT", "/no-such-bucket/key", asked))
        assert answer.startswith(b"HTTP/1.1 404 ") and b"Connection: close" in answer


@pytest.mark.parametrize("version", ["s3", "s3v4"])
def test_forms(cluster, s3, bucket, version):
    form = cluster.s3(signature_version=version).generate_presigned_post(
        bucket, "in/${filename}", {"x-amz-meta-by": "me"}, [{"x-amz-meta-by": "me"}, ["content-length-range", 1, MIB]]
    )

    def post(data, **changes):
        fields, files = form["fields"] | changes, {"file": ("é.bin", data)}
        return httpx.post(form["url"], data=fields, files=files, headers={"x-amz-acl": "public-read"}, trust_env=False)

    assert "EntityTooLarge" in post(bytes(MIB + 1)).text
    assert "EntityTooSmall" in post(b"").text
    assert "AccessDenied" in post(b"x", key="elsewhere").text
    assert "AccessDenied" in post(b"x", acl="public-read").text
    assert "SignatureDoesNotMatch" in post(b"x", policy=base64.b64encode(b"{}").decode()).text
    assert keys(s3, bucket) == []
    data = random.Random(0).randbytes(MIB - 4) + b"\r\n--"
    assert post(data).status_code == 204
    found = s3.get_object(Bucket=bucket, Key="in/é.bin")
    assert (found["Body"].read(), found["Metadata"]) == (data, {"by": "me"})
    assert len(s3.get_object_acl(Bucket=bucket, Key="in/é.bin")["Grants"]) == 1
    with refused("NoSuchKey"):
        read(s3, bucket, "elsewhere")
