"""Requests that are easy to accept by mistake, or to refuse by mistake."""

import asyncio
import base64
import hashlib
import json

import boto3
import pytest
from botocore.auth import S3SigV4QueryAuth
from botocore.awsrequest import AWSRequest

from gateway.http import ClientGoneError, Response, keep_alive
from tests.gateway.http.test_http import GET, on_a_loop, serving, until
from tests.gateway.rig import MIB, another_gateway, keys, read, refused


def deny(s3, bucket, action, condition):
    statement = {"Effect": "Deny", "Principal": "*", "Action": action, "Resource": "*", "Condition": condition}
    s3.put_bucket_policy(Bucket=bucket, Policy=json.dumps({"Statement": statement}))


def presign(raw, target):
    request = AWSRequest("PUT", raw.endpoint + target)
    S3SigV4QueryAuth(raw.credentials, "s3", "us-east-1").add_auth(request)
    return request.url.removeprefix(raw.endpoint)


@pytest.mark.parametrize("scope", [{}, {"Filter": {"And": {}}}])
def test_a_lifecycle_rule_must_say_what_it_covers(s3, bucket, scope):
    rules = [{"Status": "Enabled", "Expiration": {"Days": 1}} | scope]
    with refused("MalformedXML"):
        s3.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration={"Rules": rules})


def test_a_lifecycle_reads_back_with_its_minimum_size(s3, bucket):
    name, rules = "TransitionDefaultMinimumObjectSize", [{"Status": "Enabled", "Filter": {}, "Expiration": {"Days": 1}}]
    for given in {}, {name: "varies_by_storage_class"}, {}:
        put = s3.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration={"Rules": rules}, **given)
        got = s3.get_bucket_lifecycle_configuration(Bucket=bucket)
        assert put[name] == got[name] == given.get(name, "all_storage_classes_128K")


def test_each_key_of_a_batch_delete_is_judged_by_its_own_etag(s3, raw, bucket):
    etag = {s3.put_object(Bucket=bucket, Key=key, Body=b"x")["ETag"] for key in "abc"}.pop()
    deny(s3, bucket, "s3:DeleteObject", {"Null": {"s3:if-match": "true"}})
    body = b"<Delete><Object><Key>a</Key></Object></Delete>"
    assert raw("POST", f"/{bucket}?delete", body, {"If-Match": '"wrong"'}).code == "AccessDenied"
    objects = [{"Key": "a"}, {"Key": "b", "ETag": etag}, {"Key": "c", "ETag": '"wrong"'}]
    errors = s3.delete_objects(Bucket=bucket, Delete={"Objects": objects})["Errors"]
    assert {error["Key"]: error["Code"] for error in errors} == {"a": "AccessDenied", "c": "PreconditionFailed"}
    s3.delete_object(Bucket=bucket, Key="a", IfMatch=etag)
    assert keys(s3, bucket) == ["c"]


def test_a_body_that_the_signature_does_not_cover_is_judged_as_unsigned(cluster, s3, raw, bucket):
    deny(s3, bucket, "s3:PutObject", {"StringEquals": {"s3:x-amz-content-sha256": "UNSIGNED-PAYLOAD"}})
    target, body = f"/{bucket}/key", b"another"
    as_curl, _ = raw.sign("PUT", target, b"", name_hash=False)
    assert raw.send("PUT", target, body, as_curl).code == "AccessDenied"
    for headers in {}, {"x-amz-content-sha256": hashlib.sha256(body).hexdigest()}:
        assert raw.send("PUT", presign(raw, target), body, headers).code == "AccessDenied"
    old = cluster.s3(signature_version="s3").generate_presigned_url("put_object", {"Bucket": bucket, "Key": "key"})
    assert raw.send("PUT", old.removeprefix(raw.endpoint), body).code == "AccessDenied"
    assert raw.send("PUT", target, body, raw.sign("PUT", target, body, name_hash=False)[0]).status == 200
    assert raw("PUT", target, body).status == 200


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_an_upload_that_was_presigned_with_the_checksum_of_nothing(s3, raw, bucket, algorithm):
    def url(data):
        claim = base64.b64encode(hashlib.new(algorithm, data).digest()).decode()
        claim = claim.replace("+", "%2B").replace("/", "%2F").replace("=", "%3D")
        query = f"x-amz-checksum-{algorithm}={claim}&x-amz-sdk-checksum-algorithm={algorithm.upper()}"
        return presign(raw, f"/{bucket}/key?{query}")

    assert raw.send("PUT", url(b""), b"body").status == 200
    assert raw.send("PUT", url(b"promised"), b"other").code == "BadDigest"
    assert read(s3, bucket, "key", ChecksumMode="ENABLED") == b"body"


def test_a_repeated_complete_must_name_the_same_parts(s3, bucket):
    names = {"Bucket": bucket, "Key": "key"}
    names["UploadId"] = s3.create_multipart_upload(**names)["UploadId"]
    etag = s3.upload_part(**names, PartNumber=1, Body=b"part")["ETag"]

    def complete(etag, number=1):
        parts = {"Parts": [{"PartNumber": number, "ETag": etag}]}
        return s3.complete_multipart_upload(**names, MultipartUpload=parts)["ETag"]

    assert complete(etag) == complete(etag)
    for wrong in ("0" * 32,), ("wrong",), (etag, 2):
        with refused("InvalidPart"):
            complete(*wrong)


def test_a_weak_etag_matches_only_in_if_none_match(s3, raw, bucket):
    weak = "W/" + s3.put_object(Bucket=bucket, Key="key", Body=b"x")["ETag"]
    for method, header, status in [
        *((method, "If-Match", 412) for method in ("GET", "PUT", "DELETE")),
        ("GET", "If-None-Match", 304),
        ("PUT", "If-None-Match", 412),
    ]:
        assert raw(method, f"/{bucket}/key", b"", {header: weak}).status == status
    with refused("PreconditionFailed"):
        s3.copy_object(Bucket=bucket, Key="copy", CopySource=f"{bucket}/key", CopySourceIfMatch=weak)


@pytest.mark.parametrize("name", ["nobody", "arn:aws:iam::nobody:root", "arn:aws:iam:::group/nobody"])
@pytest.mark.parametrize("part", ["Principal", "NotPrincipal"])
def test_a_policy_names_only_those_who_exist(s3, bucket, part, name):
    statement = {"Effect": "Deny", part: {"AWS": ["admin", name]}, "Action": "s3:GetObject", "Resource": "*"}
    with refused("MalformedPolicy"):
        s3.put_bucket_policy(Bucket=bucket, Policy=json.dumps({"Statement": statement}))


@on_a_loop
async def test_slow_work_keeps_its_client_waiting_and_stops_when_it_goes(monkeypatch):
    monkeypatch.setattr(keep_alive, "BEAT_SECONDS", 0.01)
    release, outcomes = asyncio.Event(), []

    async def slow(request):
        try:
            async with keep_alive.keeping_alive(request):
                await release.wait()
        except ClientGoneError:
            outcomes.append("stopped")
            raise
        return Response(412, {"Known-Late": "yes"}, b"<Error/>")

    async with serving(slow) as server:
        (reader, _), (_, impatient) = await server.connect(GET + GET), await server.connect(GET)
        begun = await reader.readuntil(b"   ")
        impatient.transport.abort()
        await until(lambda: outcomes)
        release.set()
        first, second = begun + await reader.readuntil(b"<Error/>"), await reader.readuntil(b"<Error/>")
    assert first.startswith(b"HTTP/1.1 200 ") and b" \r\nServer" in first and b"Known-Late: yes" in first
    assert second.startswith(b"HTTP/1.1 412 ")


def test_a_slow_copy_or_complete_is_kept_alive_and_still_names_its_version(cluster, s3, bucket):
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    s3.put_object(Bucket=bucket, Key="source", Body=bytes(MIB))
    eager = "from gateway.http import keep_alive; keep_alive.BEAT_SECONDS = 0.0001"
    with another_gateway(cluster, prelude=eager) as port:
        client = boto3.client(
            "s3", "us-east-1", None, False, None, f"http://127.0.0.1:{port}", cluster.access_key, cluster.secret_key
        )
        names, source = {"Bucket": bucket, "Key": "copy"}, {"CopySource": f"{bucket}/source"}
        copy = client.copy_object(**names, **source)
        names["UploadId"] = client.create_multipart_upload(**names)["UploadId"]
        part = client.upload_part_copy(**names, **source, PartNumber=1)
        parts = {"Parts": [{"PartNumber": 1, "ETag": part["CopyPartResult"]["ETag"]}]}
        complete = client.complete_multipart_upload(**names, MultipartUpload=parts)
    assert all("x-crushstore-working" in each["ResponseMetadata"]["HTTPHeaders"] for each in (copy, part, complete))
    versions = s3.list_object_versions(Bucket=bucket, Prefix="copy")["Versions"]
    assert [version["VersionId"] for version in versions] == [complete["VersionId"], copy["VersionId"]]
