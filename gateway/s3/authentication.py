"""Finds out which user sent a request."""

import re

from crushstore.namespace.model.bucket_records import User
from gateway.s3.auth.signature_v2 import SignatureV2
from gateway.s3.auth.signature_v4 import Signature
from gateway.s3.body.checksums import is_of_nothing
from gateway.s3.errors import S3Error
from gateway.s3.request import S3Request

_SIGNING_PARAMETERS = frozenset(
    f"x-amz-{name}" for name in ("algorithm", "credential", "date", "expires", "signedheaders", "signature")
)
_HEADER_NAME = re.compile(r"[a-z0-9!#$%&'*+.^_`|~-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


async def user_with(request: S3Request, access_key: str) -> User:
    known = 0 < len(access_key) <= 128 and await request.service.namespace.users.by_access_key(access_key)
    if not known:
        raise S3Error("InvalidAccessKeyId", "No user has this access key, or it has expired.")
    return known


def as_header(name: str, value: str) -> str:
    """The header value for text that came in a query or a form."""
    if not _HEADER_NAME.fullmatch(name) or _CONTROL.search(value):
        raise S3Error("InvalidArgument", f"{name!r} or its value has a character that a header cannot hold.")
    return value.encode().decode("latin-1")


def _adopt_query_headers(request: S3Request) -> None:
    """A URL may carry x-amz- headers as parameters."""
    for name, value in request.query.items():
        lower = name.lower()
        # SDKs presign an upload with the checksum of an empty body, since they have not seen the real one.
        placeholder = request.signature and is_of_nothing(lower, value)
        if lower.startswith("x-amz-") and lower not in _SIGNING_PARAMETERS and not placeholder:
            request.headers[lower] = as_header(lower, value)
            request.plain = False


async def authenticate(request: S3Request, streams: bool) -> None:
    """Set `request.user`, which stays None for an unsigned request."""
    authorization, query = request.headers.get("authorization") or None, request.query
    presigned_v4 = "X-Amz-Signature" in query or "X-Amz-Credential" in query
    presigned_v2 = "AWSAccessKeyId" in query
    if (authorization is not None) + presigned_v4 + presigned_v2 > 1:
        raise S3Error("InvalidArgument", "Only one way of signing is allowed in a request.")
    if presigned_v4 or (authorization and authorization.startswith("AWS4-")):
        signature = Signature(request, authorization)
        user = await user_with(request, signature.claim.access_key)
        signature.verify(request, user.secret_key, streams)
        request.signature = signature
        if query:
            _adopt_query_headers(request)
    elif presigned_v2 or (authorization and authorization.startswith("AWS ")):
        old_signature = SignatureV2(request, authorization)
        user = await user_with(request, old_signature.access_key)
        _adopt_query_headers(request)
        old_signature.verify(request, user.secret_key)
        request.learned["s3:signatureversion"] = "AWS"
        request.learned["s3:authtype"] = "REST-QUERY-STRING" if presigned_v2 else "REST-HEADER"
    elif authorization:
        raise S3Error("InvalidArgument", "The Authorization header must start with AWS4-HMAC-SHA256 or AWS.")
    else:
        _adopt_query_headers(request)
        return
    request.sign_in(user)
