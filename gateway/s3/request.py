"""An S3 request, parsed once, and the way that every operation reaches a bucket."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote

from crushstore.access import AccessDeniedError, Caller, allows, check
from crushstore.access.conditions import HEADER_KEYS, Facts
from crushstore.access.decision import for_version
from crushstore.errors import CrushstoreError, MethodError
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import Found, Head
from crushstore.wire.signing import UNSIGNED_PAYLOAD
from gateway.http import Request
from gateway.http.transfers import Transfers
from gateway.s3.auth.signature_v4 import Signature
from gateway.s3.documents import parse_integer
from gateway.s3.errors import S3Error
from gateway.s3.posix import as_object, link_target
from gateway.s3.target import bucket_of_host, check_key, parse_query, unquote

# A request with no other headers asks for nothing optional, and skips the search for each option.
_PLAIN_HEADERS = frozenset(
    (
        *("host", "authorization", "x-amz-date", "x-amz-content-sha256", "content-length", "content-type", "date"),
        *("user-agent", "accept", "accept-encoding", "connection", "expect", "amz-sdk-invocation-id"),
        "amz-sdk-request",
    )
)
_HEADER_FACTS = {
    **{name: f"s3:{name}" for name in HEADER_KEYS},
    **{f"x-amz-object-lock-{name}": f"s3:object-lock-{name}" for name in ("mode", "legal-hold", "retain-until-date")},
}
# The operations that obey If-Match. On another, the header must not satisfy a policy that demands it.
_CONDITIONAL = ("GetObject", "HeadObject", "PutObject", "CopyObject", "CompleteMultipartUpload", "DeleteObject")
_QUERY_FACTS = ("prefix", "delimiter", "max-keys", "versionId")
_MISSING = (Code.NO_SUCH_KEY, Code.NO_SUCH_VERSION, Code.IS_DELETE_MARKER)
_bucket_of_host = lru_cache(256)(bucket_of_host)


@dataclass(frozen=True)
class Service:
    namespace: Namespace
    transfers: Transfers
    domains: tuple[str, ...]  # Longest first.


class S3Request(Caller):
    __slots__ = (
        "bucket_name",
        "headers",
        "hosted",
        "key",
        "learned",
        "path",
        "payload_hash",
        "plain",
        "query",
        "raw_query",
        "service",
        "signature",
    )
    http: Request

    def __init__(self, service: Service, http: Request) -> None:
        self.service = service
        self.http = http
        self.user = self.identity = None
        self.signature: Signature | None = None
        self.headers = headers = http.headers
        self.plain = _PLAIN_HEADERS.issuperset(headers)
        self.payload_hash = headers.get("x-amz-content-sha256")
        self.learned: dict[str, str | list[str]] = {}  # Condition keys that are not simply headers.
        path, _, self.raw_query = http.target.partition("?")
        if path[:1] != "/":
            if not path.startswith(("http://", "https://")):
                raise S3Error("InvalidURI", "Couldn't parse the specified URI.")
            path = "/" + path.split("//", 1)[1].partition("/")[2]
        self.path = path
        self.query = parse_query(self.raw_query) if self.raw_query else {}
        self.hosted = _bucket_of_host(headers.get("host", ""), service.domains)
        if self.hosted:
            self.bucket_name, key = self.hosted, unquote(path[1:])
        else:
            self.bucket_name, _, key = unquote(path[1:]).partition("/")
        self.key = check_key(key)

    @property
    def actor(self) -> Actor:
        return Actor(self.user or "", "s3", self.http.address, self.http.operation)

    @property
    def body_started(self) -> bool:
        return self.http.buffered_bytes < self.http.received_bytes

    def facts(self) -> dict[str, str | list[str]]:
        facts = super().facts()
        facts |= {key: self.headers[name] for name, key in _HEADER_FACTS.items() if name in self.headers}
        if facts.get("s3:if-none-match", "*") != "*":
            del facts["s3:if-none-match"]  # Policies demand it to forbid overwrites, which an ETag would not prevent.
        if self.http.operation not in _CONDITIONAL:
            facts.pop("s3:if-match", None)
        if not self._signs_body():
            facts["s3:x-amz-content-sha256"] = UNSIGNED_PAYLOAD
        facts |= {f"s3:{name.lower()}": self.query[name] for name in _QUERY_FACTS if name in self.query}
        if self.http.operation in ("PutObject", "CopyObject", "PostObject"):
            facts["s3:objectcreationoperation"] = "true"
        if self.signature:
            facts |= self.signature.facts()
        return facts | self.learned

    def _signs_body(self) -> bool:
        """Whatever its headers claim. A request that has no body and no version 4 signature has nothing to sign."""
        if self.signature:
            return not self.signature.unsigned_body
        signs_hash = self.user is not None and self.payload_hash is not None and self.http.operation != "PostObject"
        return signs_hash or self.http.method not in ("PUT", "POST")

    @property
    def version(self) -> str | None:
        version = self.query.get("versionId")
        if version == "":
            raise S3Error("InvalidArgument", "Version id cannot be the empty string.")
        return version

    def url_of(self, key: str) -> str:
        path = quote(key if self.hosted else f"{self.bucket_name}/{key}")
        return f"{'https' if self.http.secure else 'http'}://{self.headers.get('host', '')}/{path}"

    def number(self, name: str, default: int, most: int | None = None) -> int:
        """A query parameter or header that counts something. More than `most` means `most`."""
        text = self.headers.get(name) if name.startswith("x-amz-") else self.query.get(name)
        number = default if text is None else parse_integer(text)
        if number is None or number < 0:
            raise S3Error("InvalidArgument", f"{name} must be a whole number that is not negative.")
        return number if most is None else min(number, most)

    def check(
        self,
        info: BucketInfo,
        action: str,
        key: str | None = None,
        head: Head | None = None,
        facts: Facts | None = None,
    ) -> None:
        if not self.plain:
            self.check_expected_owner(info)
        check(self, info, action, key, head, facts)

    def check_expected_owner(self, info: BucketInfo) -> None:
        if info.name == self.bucket_name and self.headers.get("x-amz-expected-bucket-owner", info.owner) != info.owner:
            raise AccessDeniedError("Access denied: the bucket's owner is not the one expected.")

    async def settled_bucket(self, action: str | None) -> Bucket:
        """The bucket with its current settings, for an action that is answered from them or changes them."""
        bucket = await self.service.namespace.bucket(self.bucket_name, fresh=True, actor=self.actor)
        if action:
            bucket.guard = lambda info: self.check(info, action)
            self.check(bucket.info, action)
        return bucket

    async def guarded_bucket[Decided](self, decide: Callable[[BucketInfo], Decided]) -> tuple[Bucket, Decided]:
        """The bucket from the cache. `decide` raises to refuse, and runs again if a shard has newer settings."""
        bucket = await self.service.namespace.bucket(self.bucket_name, actor=self.actor)
        try:
            decided = decide(bucket.info)
        except CrushstoreError:
            await bucket.refresh()
            decided = decide(bucket.info)
        bucket.guard = decide
        return bucket, decided

    async def bucket_for(self, action: str, key: str | None = None) -> Bucket:
        return (await self.guarded_bucket(lambda info: self.check(info, action, key)))[0]

    async def open(self, action: str, bucket_name: str, key: str, version: str | None) -> tuple[Bucket, Reader]:
        bucket = await self.service.namespace.bucket(bucket_name)
        try:
            reader = await bucket.open(key, version, allow_encrypted=True)
        except MethodError as error:
            self._hide_absence(error, bucket.info, key)
            raise
        self._check_file(bucket.info, action, key, version, reader.head)
        if not reader.head.size and (target := link_target(reader.head)):
            reader = Reader(bucket, key.encode(), Found(as_object(reader.head), target))
        return bucket, reader

    async def head(self, action: str) -> tuple[Bucket, Head]:
        key, version = self.key, self.version
        actor = None if self.http.method == "HEAD" else self.actor
        bucket = await self.service.namespace.bucket(self.bucket_name, actor=actor)
        try:
            head = await bucket.head(key, version)
        except MethodError as error:
            self._hide_absence(error, bucket.info, key)
            raise
        self._check_file(bucket.info, action, key, version, head)
        bucket.guard = lambda info: self._check_file(info, action, key, version, head)
        return bucket, head if head.size else as_object(head)

    def _check_file(self, info: BucketInfo, action: str, key: str, version: str | None, head: Head) -> None:
        if version is None:
            self.check(info, action, key, head)
        else:
            self.check(info, for_version(action), key, head, {"s3:versionid": version})

    def _hide_absence(self, error: MethodError, info: BucketInfo, key: str) -> None:
        """Only a caller who may list the key learns that it is missing."""
        if error.code in _MISSING:
            self.check_expected_owner(info)
            if not allows(self, info, "s3:ListBucket", None, None, {"s3:prefix": key}):
                raise AccessDeniedError("Access denied.") from None
