"""Seeded damage to valid input. A parser may refuse it, and must never crash, hang or answer 500."""

import asyncio
import base64
import json
import random
import socket
from contextlib import suppress
from hashlib import sha256
from urllib.parse import quote

import pytest

from crushstore.access.policy import Policy
from crushstore.errors import CrushstoreError
from gateway.s3.body.aws_chunked import ChunkDecoder
from gateway.s3.body.form_data import FormReader
from gateway.s3.body.form_policy import check_form
from gateway.s3.objects.preconditions import parse_copy_range, parse_range
from tests.fuzzing import ODD, ROUNDS, damage, pieces
from tests.gateway.rig import read, until_closed

POLICY = {
    "Version": "2012-10-17",
    "Statement": {
        "Effect": "Deny",
        "NotPrincipal": {"AWS": ["admin", "arn:aws:iam::a:user/b"]},
        "Action": ["s3:Get*"],
        "Resource": "arn:aws:s3:::*/${aws:username}/[?",
        "Condition": {
            "IpAddress": {"aws:SourceIp": "10.0.0.0/8"},
            "DateLessThan": {"aws:CurrentTime": "2030-01-01T00:00:00Z"},
            "ForAnyValue:NumericEqualsIfExists": {"s3:max-keys": [1, 2.5]},
        },
    },
}
DOCUMENTS = {
    "?policy": json.dumps(POLICY),
    "?lifecycle": "<LifecycleConfiguration><Rule><ID>i</ID><Status>Enabled</Status><Filter><And><Prefix>p</Prefix>"
    "<ObjectSizeLessThan>9</ObjectSizeLessThan></And></Filter><Expiration><Days>9</Days></Expiration></Rule>"
    "</LifecycleConfiguration>",
    "?cors": "<CORSConfiguration><CORSRule><AllowedOrigin>*</AllowedOrigin><AllowedMethod>GET</AllowedMethod>"
    "<ExposeHeader>h</ExposeHeader><MaxAgeSeconds>1</MaxAgeSeconds></CORSRule></CORSConfiguration>",
    "/key?acl": "<AccessControlPolicy><AccessControlList><Grant><Grantee><ID>admin</ID></Grantee>"
    "<Permission>READ</Permission></Grant></AccessControlList></AccessControlPolicy>",
    "/key?tagging": '<?xml version="1.0" encoding="UTF-8"?><Tagging><TagSet><Tag><Key>k</Key></Tag></TagSet></Tagging>',
    "/key?retention": "<Retention><Mode>GOVERNANCE</Mode><RetainUntilDate>2100-01-01</RetainUntilDate></Retention>",
    "?delete": "<Delete><Object><Key>k</Key><VersionId>null</VersionId><Size>1</Size>"
    "<LastModifiedTime>Tue, 07 Jul 2020 21:53:04 GMT</LastModifiedTime></Object></Delete>",
}
HEADERS = {
    "Range": "bytes=0-1",
    "If-Match": "*",
    "If-Modified-Since": "Tue, 07 Jul 2020 21:53:04 GMT",
    "Content-MD5": "1B2M2Y8AsgTpgAmY7PhCfg==",
    "Content-Type": "text/plain",
    "Origin": "http://a",
    "x-amz-meta-a": "b",
    "x-amz-tagging": "a=b&c=%20",
    "x-amz-grant-read": 'id="admin"',
    "x-amz-copy-source": "BUCKET/key?versionId=null",
    "x-amz-copy-source-range": "bytes=0-1",
    "x-amz-checksum-crc32": "AAAAAA==",
    "x-amz-checksum-algorithm": "CRC32",
    "x-amz-if-match-size": "4",
    "x-amz-object-attributes": "ETag,ObjectParts",
    "x-amz-server-side-encryption-customer-key": "a2V5",
}
QUERIES = [
    "/key?versionId=null&response-expires=0&partNumber=1",
    "/other?",
    "/key?attributes=",
    "/other?uploadId=UPLOAD&partNumber=1",
    "/other?uploadId=UPLOAD&max-parts=1&part-number-marker=1",
    "?list-type=2&continuation-token=a2V5&max-keys=1&prefix=k&delimiter=e",
    "?versions=&key-marker=key&version-id-marker=null",
    "?uploads=&key-marker=other&upload-id-marker=UPLOAD&encoding-type=url",
]


@pytest.fixture
def chance(request):
    return random.Random(request.node.name)


def test_ranges(chance):
    accepted = 0
    for _ in range(3000 * ROUNDS):
        text, size = damage(chance, b"bytes=10-20").decode("latin-1"), chance.choice([0, 1, 15, 100])
        for parse in parse_range, parse_copy_range:
            with suppress(CrushstoreError):
                if span := parse(text, size):
                    assert 0 <= span[0] < span[1] <= size
                    accepted += 1
    assert accepted


def test_chunked_bodies(chance):
    def decode(body):
        decoder = ChunkDecoder(None)
        try:
            return b"".join(map(decoder.feed, pieces(chance, body))), decoder.finish()
        except CrushstoreError:
            return None

    valid = b"5\r\n\r\n0\r\n\r\nA\r\n0123456789\r\n0\r\nname:value\r\n\r\n"
    for _ in range(2000 * ROUNDS):
        assert decode(valid) == (b"\r\n0\r\n0123456789", {"name": "value"})
        body = damage(chance, valid)
        assert decode(body) == decode(body)


def test_a_signed_chunked_body_is_decoded_exactly_or_refused(chance):
    def sign(previous, digests):
        return sha256(f"{previous}{digests}".encode()).hexdigest()

    def verify(kind, previous, digests, claimed):
        if sign(previous, digests) != claimed:
            raise CrushstoreError("the signature does not match")

    def decode(body):
        decoder = ChunkDecoder(verify, "seed")
        with suppress(CrushstoreError):
            return b"".join(map(decoder.feed, pieces(chance, body))), decoder.finish()

    for _ in range(1000 * ROUNDS):
        chunks = [damage(chance, b"\r\n0\r\n") or b"x" for _ in range(chance.randrange(4))]
        body, signature = b"", "seed"
        for chunk in *chunks, b"":
            signature = sign(signature, f"{sha256().hexdigest()}\n{sha256(chunk).hexdigest()}")
            body += b"%x;chunk-signature=%b\r\n%b\r\n" % (len(chunk), signature.encode(), chunk)
        assert decode(body) == (b"".join(chunks), {})
        assert decode(damage(chance, body)) in (None, (b"".join(chunks), {}))
        assert decode(body[: chance.randrange(body.rindex(b"0;") + 1)]) is None


def test_policies(chance):
    accepted = 0
    for _ in range(2000 * ROUNDS):
        with suppress(CrushstoreError):
            policy = Policy(damage(chance, json.dumps(POLICY).encode()), "bucket")
            facts = {name: chance.choice(ODD).decode("latin-1") for name in ("aws:currenttime", "s3:max-keys")}
            facts |= {"aws:username": "u", "aws:sourceip": "10.0.0.1"}
            assert policy.verdict("u", "s3:GetObject", "arn:aws:s3:::bucket/u/[x", facts) in (False, None)
            accepted += 1
    assert accepted


def test_forms(chance):
    async def parse(body):
        rest = pieces(chance, body)

        async def read():
            return rest.pop(0) if rest else b""

        form, data = FormReader("multipart/form-data; boundary=b", read), b""
        with suppress(CrushstoreError):
            found = await form.fields()
            while piece := await form.read():
                data += piece
            return found, data

    async def run():
        field = b"--b\r\nContent-Disposition: form-data; name=%b\r\n\r\n%b\r\n"
        valid = field % (b"key", b"k") + field % (b"file; filename*=utf-8''%C3%A9", b"\r\n--a\r\n-") + b"--b--\r\n"
        policy = b'{"expiration": "2100-01-01T00:00:00Z", "conditions": [{"key": "k"}, ["content-length-range", 1, 9]]}'
        for _ in range(1000 * ROUNDS):
            assert await parse(valid) == (({"key": "k"}, "é"), b"\r\n--a\r\n-")
            content = damage(chance, b"\r\n--\r\n-b")
            if b"\r\n--b" not in content:
                assert await parse(field % (b"file", content) + b"--b--\r\n") == (({}, ""), content)
            body = damage(chance, valid)
            assert await parse(body) == await parse(body)
            with suppress(CrushstoreError):
                least, _ = check_form(base64.b64encode(damage(chance, policy)).decode(), {"key": "k"})
                assert least >= 0

    asyncio.run(run())


def test_signatures_and_framing(cluster, raw, bucket, chance):
    names, starts = {"Bucket": bucket, "Key": "key"}, []
    for version in "s3", "s3v4":
        url = cluster.s3(signature_version=version).generate_presigned_url("put_object", names)
        starts.append(f"PUT {url.removeprefix(raw.endpoint)} HTTP/1.1\r\nHost: {raw.endpoint[7:]}")
    signed, _ = raw.sign("PUT", f"/{bucket}/key", b"body")
    starts.append("\r\n".join([f"PUT /{bucket}/key HTTP/1.1", *(": ".join(pair) for pair in signed.items())]))
    old = f"Authorization: AWS {cluster.access_key}:x\r\nDate: 7 Jul 2020 21:53"
    starts.append(f"PUT /{bucket}/key HTTP/1.1\r\nHost: h\r\n{old}")
    endings = ["\r\nContent-Length: 4\r\n\r\nbody", "\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\n\r\n"]
    statuses = set()
    for _ in range(1000 * ROUNDS):
        request = damage(chance, (chance.choice(starts) + chance.choice(endings)).encode())
        connection = socket.create_connection(raw.address, timeout=60)
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        answer = until_closed(connection)
        assert b"HTTP/1.1 500" not in answer, request
        statuses.add(answer[9:12])
    assert {b"400", b"403"} <= statuses


def test_signed_requests(s3, raw, bucket, chance):
    s3.put_object(Bucket=bucket, Key="key", Body=b"body")
    upload, statuses = s3.create_multipart_upload(Bucket=bucket, Key="other")["UploadId"], set()
    for _ in range(800 * ROUNDS):
        headers, body = {}, b""
        if chance.random() < 0.3:
            target, document = chance.choice(list(DOCUMENTS.items()))
            method, body = "POST" if target == "?delete" else "PUT", damage(chance, document.encode())
        else:
            path, _, query = chance.choice(QUERIES).replace("UPLOAD", upload).partition("?")
            pairs = [pair.encode().partition(b"=") for pair in query.split("&") if pair]
            values = [
                (name.decode(), damage(chance, text) if chance.random() < 0.2 else text) for name, _, text in pairs
            ]
            target = f"{path}?" + "&".join(f"{name}={quote(text, safe='')}" for name, text in values)
            method = chance.choice(["GET", "HEAD", "PUT"] if path == "/other" else ["GET", "HEAD"])
            for name in chance.sample(list(HEADERS), 2):
                text = damage(chance, HEADERS[name].replace("BUCKET", bucket).encode()).decode("utf-8", "ignore")
                headers[name] = "".join(filter(str.isprintable, text)).strip()
        signed, _ = raw.sign(method, f"/{bucket}{target}", body, headers)
        answer = raw.send(method, f"/{bucket}{target}", body, {name: text.encode() for name, text in signed.items()})
        assert answer.status != 500, (method, target, headers, body)
        statuses.add(answer.status)
    assert {200, 400} <= statuses
    s3.delete_bucket_policy(Bucket=bucket)
    assert read(s3, bucket, "key") == b"body"
