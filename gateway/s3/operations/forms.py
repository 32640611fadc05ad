"""PostObject: an upload from a browser's form, whose fields stand in for headers."""

from urllib.parse import quote, urlencode, urlsplit

from crushstore.wire.signing import ALGORITHM
from gateway.http import Response
from gateway.s3.auth import signature_v2, signature_v4
from gateway.s3.authentication import as_header, user_with
from gateway.s3.body.form_data import FormReader
from gateway.s3.body.form_policy import check_form
from gateway.s3.body.payload import MAX_UPLOAD_BYTES, Source
from gateway.s3.documents import DECLARATION, branch, leaves, parse_xml
from gateway.s3.errors import S3Error
from gateway.s3.objects.metadata import STORED_HEADERS
from gateway.s3.operations import writes
from gateway.s3.operations.tags import tags_in
from gateway.s3.request import S3Request
from gateway.s3.target import check_key
from gateway.s3.unsupported import refuse_unsupported_headers

_KEPT_HEADERS = ("host", "origin", "referer", "user-agent")
_SIGNING_FIELDS = ("awsaccesskeyid", "signature", "x-amz-credential", "x-amz-signature", "policy")


class _File(Source):
    def __init__(self, form: FormReader, least: int, most: int) -> None:
        self._form = form
        self._least = least
        self._most = most
        self._received = 0

    async def read(self) -> bytes:
        piece = await self._form.read()
        self._received += len(piece)
        if self._received > self._most:
            raise S3Error("EntityTooLarge", f"The file may have at most {self._most} bytes.")
        if piece:
            self._update(piece)
        elif self._received < self._least:
            raise S3Error("EntityTooSmall", f"The file must have at least {self._least} bytes.")
        else:
            self._verify()
        return piece


async def _authenticate(request: S3Request, fields: dict[str, str]) -> None:
    def field(name: str) -> str:
        if name not in fields:
            raise S3Error("InvalidArgument", f"A signed form must have a field named {name} before the file.")
        return fields[name]

    policy = field("policy").encode()
    if "x-amz-credential" in fields or "x-amz-signature" in fields:
        if field("x-amz-algorithm") != ALGORITHM:
            raise S3Error("InvalidArgument", f"x-amz-algorithm must be {ALGORITHM}.")
        access_key, scope = signature_v4.parse_credential(field("x-amz-credential"), "InvalidArgument")
        claimed, user, version = field("x-amz-signature"), await user_with(request, access_key), ALGORITHM
        calculated = signature_v4.signing_key(user.secret_key, scope).sign(policy)
    else:
        claimed, user, version = field("signature"), await user_with(request, field("awsaccesskeyid")), "AWS"
        calculated = signature_v2.sign(user.secret_key, policy)
    if not signature_v4.same(calculated, claimed):
        raise signature_v4.mismatch()
    request.sign_in(user)
    request.learned |= {"s3:authtype": "POST", "s3:signatureversion": version}


def _as_headers(fields: dict[str, str]) -> dict[str, str]:
    headers = {
        name: as_header(name, value)
        for name, value in fields.items()
        if name.startswith("x-amz-") or name in (*STORED_HEADERS, "content-type", "content-md5")
    }
    if "acl" in fields:
        headers["x-amz-acl"] = as_header("acl", fields["acl"])
    if "tagging" in fields:
        headers["x-amz-tagging"] = urlencode(tags_in(parse_xml(fields["tagging"].encode(), "Tagging").child("TagSet")))
    return headers


def _redirect(fields: dict[str, str]) -> str | None:
    """As on AWS, one that is not a web address is ignored."""
    url = fields.get("success_action_redirect") or fields.get("redirect", "")
    try:
        return quote(url, safe="%/:?=&@+,;~[]") if urlsplit(url).scheme in ("http", "https") else None
    except ValueError:
        return None


async def post_object(request: S3Request) -> Response:
    form = FormReader(request.headers.get("content-type", ""), request.http.read)
    fields, filename = await form.fields()
    if not fields.get("key"):
        raise S3Error("InvalidArgument", "The form must have a field named key before the file.")
    fields["key"] = fields["key"].replace("${filename}", filename)
    request.key, sizes = check_key(fields["key"]), (0, MAX_UPLOAD_BYTES)
    if any(name in fields for name in _SIGNING_FIELDS):
        await _authenticate(request, fields)
        sizes = check_form(fields["policy"], fields | {"bucket": request.bucket_name})
    # The real headers are not signed, so none of them may shape the object.
    kept = {name: request.headers[name] for name in _KEPT_HEADERS if name in request.headers}
    request.headers, request.plain = kept | _as_headers(fields), False
    refuse_unsupported_headers(request.headers)
    file = _File(form, *sizes)
    file.take_claims(request.headers)
    bucket, details = await writes.prepare(request)
    written, headers = await writes.store(request, bucket, details, file, None)
    etag, location = f'"{written.etag}"', request.url_of(request.key)
    headers |= {"ETag": etag, "Location": location} | (file.checksum.headers if file.checksum else {})
    if url := _redirect(fields):
        query = urlencode({"bucket": bucket.name, "key": request.key, "etag": etag})
        return Response(303, headers | {"Location": f"{url}{'&' if '?' in url else '?'}{query}"})
    status = {"200": 200, "201": 201}.get(fields.get("success_action_status", ""), 204)
    if status != 201:
        return Response(status, headers)
    body = DECLARATION + branch(
        "PostResponse", leaves(Location=location, Bucket=bucket.name, Key=request.key, ETag=etag)
    )
    return Response(201, headers | {"Content-Type": "application/xml"}, body.encode())
