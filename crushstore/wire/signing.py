"""AWS Signature Version 4, shared by the gateway that checks signatures and the clients that make them."""

import hmac
import time
from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from urllib.parse import quote, urlsplit

from crushstore.errors import CrushstoreError

ALGORITHM = "AWS4-HMAC-SHA256"
UNSIGNED_PAYLOAD = "UNSIGNED-PAYLOAD"
EMPTY_SHA256 = sha256().hexdigest()
BUCKET_ID_HEADER = "x-crushstore-bucket-id"  # In the answer to HeadBucket. A mirror finds loops by it.
MAX_EXPIRES_SECONDS = 7 * 86400


class SigningKey:
    """A secret narrowed to a scope: `DAY/REGION/SERVICE/aws4_request`."""

    def __init__(self, secret_key: str, scope: str) -> None:
        key = f"AWS4{secret_key}".encode()
        for part in scope.split("/"):
            key = hmac.digest(key, part.encode(), "sha256")
        self.scope = scope
        self._key = key

    def sign(self, text: bytes) -> str:
        return hmac.digest(self._key, text, "sha256").hex()

    def sign_request(self, timestamp: str, canonical_request: bytes) -> str:
        return self.sign(f"{ALGORITHM}\n{timestamp}\n{self.scope}\n{sha256(canonical_request).hexdigest()}".encode())


_cached_key = lru_cache(32)(SigningKey)


def canonical_query(parameters: Iterable[tuple[str, str]]) -> str:
    encoded = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in parameters)
    return "&".join(f"{name}={value}" for name, value in encoded)


def _signing_key(secret_key: str, region: str, now: float | None = None) -> tuple[str, SigningKey]:
    timestamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    return timestamp, _cached_key(secret_key, f"{timestamp[:8]}/{region}/s3/aws4_request")


def signed_headers(
    method: str,
    path: str,
    headers: dict[str, str],
    access_key: str,
    secret_key: str,
    *,
    query: str = "",
    region: str = "us-east-1",
    payload: str = EMPTY_SHA256,
) -> dict[str, str]:
    """`headers` are in lower case, with `host` among them. `query` is canonical, and `payload` the body's hash."""
    timestamp, key = _signing_key(secret_key, region)
    headers = dict(sorted((headers | {"x-amz-date": timestamp, "x-amz-content-sha256": payload}).items()))
    lines, names = "".join(f"{name}:{value}\n" for name, value in headers.items()), ";".join(headers)
    signature = key.sign_request(timestamp, f"{method}\n{path}\n{query}\n{lines}\n{names}\n{payload}".encode())
    claim = f"Credential={access_key}/{key.scope}, SignedHeaders={names}, Signature={signature}"
    return headers | {"authorization": f"{ALGORITHM} {claim}"}


def presign_url(
    endpoint: str,
    bucket: str,
    key: str,
    access_key: str,
    secret_key: str,
    *,
    method: str = "GET",
    expires_seconds: int = 3600,
    region: str = "us-east-1",
    now: float | None = None,
) -> str:
    """A URL with which anyone can make this one request until it expires."""
    if not 1 <= expires_seconds <= MAX_EXPIRES_SECONDS:
        raise CrushstoreError(f"a presigned URL lasts from 1 to {MAX_EXPIRES_SECONDS} seconds (7 days)")
    url = urlsplit(endpoint)
    # Clients leave the scheme's own port out of the Host header.
    host = url.netloc.removesuffix(":443" if url.scheme == "https" else ":80")
    timestamp, signing_key = _signing_key(secret_key, region, now)
    path = quote(f"/{bucket}/{key}")
    parameters = {
        "X-Amz-Algorithm": ALGORITHM,
        "X-Amz-Credential": f"{access_key}/{signing_key.scope}",
        "X-Amz-Date": timestamp,
        "X-Amz-Expires": str(expires_seconds),
        "X-Amz-SignedHeaders": "host",
    }
    query = canonical_query(parameters.items())
    request = f"{method}\n{path}\n{query}\nhost:{host}\n\nhost\n{UNSIGNED_PAYLOAD}"
    if not {".", ".."}.isdisjoint(key.split("/")):
        # Clients would resolve these segments before they send the path.
        path = f"/{bucket}/{quote(key, safe='').replace('.', '%2E')}"
    signature = signing_key.sign_request(timestamp, request.encode())
    return f"{url.scheme}://{host}{path}?{query}&X-Amz-Signature={signature}"
