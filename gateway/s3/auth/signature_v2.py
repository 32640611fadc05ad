"""Checks Signature Version 2, in a header or in the query."""

import hmac
import time
from base64 import b64encode

from crushstore.wire.dates import parse_http_date
from gateway.s3.auth.signature_v4 import Signed, check_skew, mismatch, same
from gateway.s3.documents import parse_integer
from gateway.s3.errors import S3Error

_SIGNED_PARAMETERS = frozenset(
    (
        *("accelerate", "acl", "analytics", "cors", "delete", "inventory", "lifecycle", "location", "logging"),
        *("metrics", "notification", "object-lock", "partNumber", "policy", "replication", "requestPayment"),
        *("restore", "select", "select-type", "tagging", "torrent", "uploadId", "uploads", "versionId"),
        *("versioning", "versions", "website"),
        # Some clients leave these out. Then a URL that was signed for one operation would serve for another.
        *("attributes", "legal-hold", "ownershipControls", "policyStatus", "publicAccessBlock", "retention"),
    )
)


def sign(secret_key: str, text: bytes) -> str:
    return b64encode(hmac.digest(secret_key.encode(), text, "sha1")).decode()


class SignatureV2:
    def __init__(self, request: Signed, authorization: str | None) -> None:
        headers, query = request.headers, request.query
        if authorization is None:
            self.access_key, self._text = query.get("AWSAccessKeyId", ""), query.get("Signature", "")
            self._date = query.get("Expires", "")
            expires = parse_integer(self._date)
            if not self._text or expires is None:
                raise S3Error("AccessDenied", "A presigned URL needs AWSAccessKeyId, Expires and Signature.")
            if time.time() >= expires:
                raise S3Error("AccessDenied", "Request has expired.")
        else:
            self.access_key, colon, self._text = authorization.removeprefix("AWS ").partition(":")
            if not colon:
                raise S3Error("InvalidArgument", "The Authorization header must be 'AWS ACCESS_KEY:SIGNATURE'.")
            check_skew(parse_http_date(headers.get("x-amz-date", headers.get("date", ""))))
            self._date = "" if "x-amz-date" in headers else headers["date"]

    def verify(self, request: Signed, secret_key: str) -> None:
        headers = request.headers
        lines = [request.http.method, headers.get("content-md5", ""), headers.get("content-type", ""), self._date]
        lines += [f"{name}:{headers[name]}" for name in sorted(headers) if name.startswith("x-amz-")]
        parameters = "&".join(
            f"{name}={value}" if value else name
            for name, value in sorted(request.query.items())
            if name in _SIGNED_PARAMETERS or name.startswith("response-")
        )
        path = f"/{request.hosted}{request.path}" if request.hosted else request.path
        # Clients differ on whether a bucket's path ends in a slash.
        for form in (path,) if request.key else (path.rstrip("/"), path.rstrip("/") + "/"):
            text = "\n".join([*lines, form]).encode("latin-1") + (f"?{parameters}".encode() if parameters else b"")
            if same(sign(secret_key, text), self._text):
                return
        raise mismatch()
