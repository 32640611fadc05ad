"""Checks Signature Version 4, in a header or in the query."""

import calendar
import re
import time
from dataclasses import dataclass
from functools import lru_cache
from hmac import compare_digest
from typing import Protocol
from urllib.parse import quote, unquote_to_bytes

from crushstore.wire.dates import parse_http_date
from crushstore.wire.signing import (
    ALGORITHM,
    EMPTY_SHA256,
    MAX_EXPIRES_SECONDS,
    UNSIGNED_PAYLOAD,
    SigningKey,
    canonical_query,
)
from gateway.http import Request
from gateway.s3.documents import parse_integer
from gateway.s3.errors import S3Error

MAX_SKEW_SECONDS = 15 * 60
_TIMESTAMP_FORMAT = "%Y%m%dT%H%M%SZ"
_CREDENTIAL = re.compile(r"([^/]{1,128})/([0-9]{8}/[^/]{0,64}/s3/aws4_request)")
_HEADER = re.compile(ALGORITHM + r" +Credential=([^, ]+)[, ]+SignedHeaders=([^, ]+)[, ]+")
_SPACES = re.compile(r"[ \t]+")

signing_key = lru_cache(1024)(SigningKey)


class Signed(Protocol):
    """What a signature covers."""

    http: Request
    headers: dict[str, str]
    hosted: str
    key: str
    path: str
    raw_query: str
    query: dict[str, str]
    payload_hash: str | None


def mismatch() -> S3Error:
    return S3Error("SignatureDoesNotMatch", "The signature does not match the request. Check the secret key.")


def same(calculated: str, claimed: str) -> bool:
    return claimed.isascii() and compare_digest(calculated, claimed)


def check_skew(seconds: int | None) -> int:
    if seconds is None or seconds < 0:
        raise S3Error("AccessDenied", "AWS authentication requires a valid Date or x-amz-date header.")
    if abs(time.time() - seconds) > MAX_SKEW_SECONDS:
        raise S3Error("RequestTimeTooSkewed", "The request's time is more than 15 minutes from the server's.")
    return seconds


@lru_cache(256)
def _seconds_of(timestamp: str) -> int | None:
    try:
        return calendar.timegm(time.strptime(timestamp, _TIMESTAMP_FORMAT)) if len(timestamp) == 16 else None
    except ValueError:
        return None


def parse_credential(text: str, code: str) -> tuple[str, str]:
    """The access key and the scope. Any region will do."""
    if found := _CREDENTIAL.fullmatch(text):
        return found[1], found[2]
    raise S3Error(code, "The credential must be ACCESS_KEY/YYYYMMDD/REGION/s3/aws4_request.")


@dataclass(frozen=True, slots=True)
class _Claim:
    """What a client's requests have in common."""

    access_key: str
    scope: str
    signed_headers: str
    names: tuple[str, ...]
    covered: frozenset[str]


def _claim(credential: str, signed_headers: str, code: str) -> _Claim:
    names = tuple(signed_headers.lower().split(";"))
    if "host" not in names or len(set(names)) < len(names) or not signed_headers.isascii():
        raise S3Error(code, "The signed headers must include host, and none of them twice.")
    covered = frozenset((*names, "authorization", "content-length", "x-amz-content-sha256"))
    return _Claim(*parse_credential(credential, code), signed_headers, names, covered)


@lru_cache(256)
def _header_claim(text: str) -> _Claim:
    if found := _HEADER.fullmatch(text):
        return _claim(found[1], found[2], "AuthorizationHeaderMalformed")
    raise S3Error("AuthorizationHeaderMalformed", "The header needs Credential, SignedHeaders and Signature.")


class Signature:
    """A request's claim to be signed. `pending` means that it can be checked only once the body is hashed."""

    __slots__ = ("_headers", "_seconds", "claim", "in_query", "key", "pending", "text", "timestamp", "unsigned_body")
    key: SigningKey

    def __init__(self, request: Signed, authorization: str | None) -> None:
        headers = request.headers
        self.in_query = authorization is None
        self.pending = self.unsigned_body = False
        if authorization is None:
            self._from_query(request.query)
        else:
            start, _, self.text = authorization.rpartition("Signature=")
            self.claim = _header_claim(start)
            self.timestamp = headers.get("x-amz-date") or headers.get("date", "")
            seconds = _seconds_of(self.timestamp)
            if seconds is None:
                seconds = check_skew(parse_http_date(self.timestamp))
                self.timestamp = time.strftime(_TIMESTAMP_FORMAT, time.gmtime(seconds))
            self._seconds = check_skew(seconds)
        claim = self.claim
        if claim.scope[:8] != self.timestamp[:8]:
            raise S3Error("AuthorizationHeaderMalformed", "The credential's date is not the request's.")
        if not claim.covered.issuperset(headers):
            for name in headers.keys() - claim.covered:
                if name.startswith("x-amz-"):
                    raise S3Error("AccessDenied", f"The header {name} is present in the request and not signed.")
        lines = "".join([f"{name}:{headers.get(name, '')}\n" for name in claim.names])
        if "  " in lines or "\t" in lines:
            lines = _SPACES.sub(" ", lines)
        self._headers = f"{lines}\n{claim.signed_headers}"

    def _from_query(self, query: dict[str, str]) -> None:
        code = "AuthorizationQueryParametersError"
        self.text, self.timestamp = query.get("X-Amz-Signature", ""), query.get("X-Amz-Date", "")
        seconds, expires = _seconds_of(self.timestamp), parse_integer(query.get("X-Amz-Expires", ""))
        if query.get("X-Amz-Algorithm") != ALGORITHM or not self.text or seconds is None or expires is None:
            raise S3Error(code, "A presigned URL needs valid X-Amz-Algorithm, -Date, -Expires and -Signature.")
        self.claim = _claim(query.get("X-Amz-Credential", ""), query.get("X-Amz-SignedHeaders", ""), code)
        self._seconds = seconds
        if expires > MAX_EXPIRES_SECONDS:
            raise S3Error("AccessDenied", f"X-Amz-Expires may be at most {MAX_EXPIRES_SECONDS} seconds (7 days).")
        if time.time() >= seconds + expires or expires <= 0:
            raise S3Error("AccessDenied", "Request has expired.")
        if time.time() < seconds - MAX_SKEW_SECONDS:
            raise S3Error("AccessDenied", "Request is not valid yet.")

    def verify(self, request: Signed, secret_key: str, streams: bool) -> None:
        """`streams` says that the operation's body is a file."""
        self.key = signing_key(secret_key, self.claim.scope)
        headers = request.headers
        if self.in_query:
            claimed = request.payload_hash or request.query.get("X-Amz-Content-Sha256")
            if claimed and self.matches(request, claimed):
                request.payload_hash = claimed
            elif self.matches(request, UNSIGNED_PAYLOAD):
                self.unsigned_body = True
            else:
                raise mismatch()
        elif request.payload_hash is not None:
            if not self.matches(request, request.payload_hash):
                raise mismatch()
        elif "transfer-encoding" in headers or int(headers.get("content-length", 0)):
            # curl names no hash. It signs the body's, or with -T that of an empty body.
            self.unsigned_body = streams and self.matches(request, EMPTY_SHA256)
            self.pending = not self.unsigned_body
        elif not self.matches(request, EMPTY_SHA256):
            raise mismatch()

    def matches(self, request: Signed, payload_hash: str) -> bool:
        # Most clients send the canonical form. curl signs whatever was typed.
        if not self.in_query and self._signs(request, request.path, request.raw_query, payload_hash):
            return True
        path = quote(unquote_to_bytes(request.path.encode("latin-1")))
        query = canonical_query(pair for pair in request.query.items() if pair[0] != "X-Amz-Signature")
        return any(self._signs(request, form, query, payload_hash) for form in {path, request.path})

    def _signs(self, request: Signed, path: str, query: str, payload_hash: str) -> bool:
        canonical = f"{request.http.method}\n{path}\n{query}\n{self._headers}\n{payload_hash}"
        return same(self.key.sign_request(self.timestamp, canonical.encode("latin-1", "replace")), self.text)

    def verify_link(self, kind: str, previous: str, digests: str, claimed: str) -> None:
        """Check the signature of a chunk or a trailer, which covers the one before it."""
        text = f"{ALGORITHM}-{kind}\n{self.timestamp}\n{self.claim.scope}\n{previous}\n{digests}"
        if not same(self.key.sign(text.encode()), claimed):
            raise mismatch()

    def facts(self) -> dict[str, str]:
        return {
            "s3:signatureversion": ALGORITHM,
            "s3:authtype": "REST-QUERY-STRING" if self.in_query else "REST-HEADER",
            "s3:signatureage": str(int((time.time() - self._seconds) * 1000)),
        }
