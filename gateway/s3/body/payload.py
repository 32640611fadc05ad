"""A request's body: decoded, bounded, and checked against everything that the client claimed of it."""

import re
from abc import ABC, abstractmethod
from hashlib import md5, sha256

from crushstore.wire.signing import UNSIGNED_PAYLOAD
from gateway.s3.auth.signature_v4 import mismatch
from gateway.s3.body import checksums
from gateway.s3.body.aws_chunked import ChunkDecoder
from gateway.s3.body.checksums import Checksum, Digest
from gateway.s3.documents import Node, parse_xml
from gateway.s3.errors import S3Error, not_implemented
from gateway.s3.request import S3Request

MAX_UPLOAD_BYTES = 5 << 30
MAX_DOCUMENT_BYTES = 128 << 10
MAX_LIST_DOCUMENT_BYTES = 4 << 20  # For the lists of parts to complete, of keys to delete and of lifecycle rules.

_SHA256 = re.compile(r"[0-9a-fA-F]{64}")
_SIGNED_CHUNKS = ("STREAMING-AWS4-HMAC-SHA256-PAYLOAD", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER")
_UNSIGNED_CHUNKS = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"


class Source(ABC):
    """Bytes to be stored, with the checksum and the Content-MD5 that a client names or claims for them."""

    algorithm: str | None = None
    checksum: Checksum | None = None  # Known once the bytes have ended.
    claimed_md5: bytes | None = None
    size: int | None = None  # If it is known in advance.
    _claimed: str | None = None
    _digest: Digest | None = None
    _md5: Digest | None = None

    @abstractmethod
    async def read(self) -> bytes:
        """The next piece. At the end it makes every check, and then returns nothing."""

    def take_claims(self, headers: dict[str, str]) -> None:
        if claim := checksums.claimed_checksum(headers):
            self.compute(claim[0])
            self._claimed = claim[1]
        if "content-md5" in headers:
            self.expect_md5(headers["content-md5"])

    def expect_md5(self, text: str) -> None:
        self.claimed_md5, self._md5 = checksums.decode_base64(text), md5()
        if len(self.claimed_md5 or b"") != 16:
            raise S3Error("InvalidDigest", "The Content-MD5 is not 16 bytes in base64.")

    def compute(self, algorithm: str) -> None:
        if self.algorithm not in (None, algorithm):
            raise S3Error("InvalidRequest", f"The checksum is {self.algorithm}, and {algorithm} is expected.")
        self.algorithm, self._digest = algorithm, checksums.ALGORITHMS[algorithm]()

    def leave_md5_to_caller(self) -> None:
        """For a caller that computes the MD5 anyway, and gives it to `verify_md5`."""
        self._md5 = None

    def verify_md5(self, digest: bytes) -> None:
        if self.claimed_md5 not in (None, digest):
            raise S3Error("BadDigest", "The Content-MD5 you specified did not match what we received.")

    def _update(self, piece: bytes) -> None:
        if self._digest:
            self._digest.update(piece)
        if self._md5:
            self._md5.update(piece)

    def _verify(self) -> None:
        if self._md5:
            self.verify_md5(self._md5.digest())
        if self._digest and self.algorithm:
            self.checksum = Checksum(self.algorithm, self._digest.digest())
            if self._claimed is not None:
                self.checksum.verify(self._claimed)

    async def whole(self) -> bytes:
        pieces = []
        while piece := await self.read():
            pieces.append(piece)
        return b"".join(pieces)


class Payload(Source):
    _decoder: ChunkDecoder | None = None
    _trailer: str | None = None
    _received = 0

    def __init__(self, request: S3Request, most_bytes: int, *, own_checksum: bool = True) -> None:
        """Without `own_checksum`, the checksum headers are about something other than this body."""
        headers, claimed = request.headers, request.payload_hash
        self._request = request
        self._most_bytes = most_bytes
        self._sha256 = None
        if "content-length" in headers:
            self.size = int(headers["content-length"])
        if claimed is None:
            if request.signature and request.signature.pending:
                self._sha256 = sha256()
        elif len(claimed) == 64 and _SHA256.fullmatch(claimed):
            self._sha256 = sha256()
        elif claimed != UNSIGNED_PAYLOAD:
            self._expect_chunks(claimed)
        if not request.plain:
            self._take_options(own_checksum)
        if self.size is not None and self.size > most_bytes:
            raise self._too_large()

    def _take_options(self, own_checksum: bool) -> None:
        headers = self._request.headers
        if own_checksum:
            self.take_claims(headers)
        elif "content-md5" in headers:
            self.expect_md5(headers["content-md5"])
        if "x-amz-trailer" in headers:
            self._trailer = headers["x-amz-trailer"].lower()
            if self._trailer not in checksums.HEADERS or not self._decoder or self._claimed is not None:
                raise S3Error("InvalidRequest", "x-amz-trailer must name the one checksum of an aws-chunked body.")
            self.compute(checksums.HEADERS[self._trailer])
        if own_checksum and not self.algorithm and "x-amz-sdk-checksum-algorithm" in headers:
            self.compute(checksums.algorithm_named(headers["x-amz-sdk-checksum-algorithm"]))

    def _expect_chunks(self, mode: str) -> None:
        request = self._request
        if mode in _SIGNED_CHUNKS and request.signature:
            self._decoder = ChunkDecoder(request.signature.verify_link, request.signature.text)
        elif mode == _UNSIGNED_CHUNKS:
            self._decoder = ChunkDecoder(None)
        elif mode.startswith("STREAMING-AWS4-ECDSA"):
            raise not_implemented("Signature Version 4A")
        else:
            raise S3Error("InvalidArgument", "x-amz-content-sha256 must be a SHA-256, UNSIGNED-PAYLOAD or STREAMING-*.")
        known = "x-amz-decoded-content-length" in request.headers
        self.size = request.number("x-amz-decoded-content-length", 0) if known else None

    def _too_large(self) -> S3Error:
        code = "MaxMessageLengthExceeded" if self._most_bytes < MAX_UPLOAD_BYTES else "EntityTooLarge"
        return S3Error(code, f"The body of this request may take {self._most_bytes} bytes.")

    async def read(self) -> bytes:
        http = self._request.http
        while piece := await http.read():
            if self._decoder and not (piece := self._decoder.feed(piece)):
                continue
            self._received += len(piece)
            if self._received > self._most_bytes:
                raise self._too_large()
            if self.size is not None and self._received > self.size:
                raise S3Error("IncompleteBody", "The body is longer than x-amz-decoded-content-length.")
            if self._sha256:
                self._sha256.update(piece)
            self._update(piece)
            return piece
        self._finish()
        return b""

    def _finish(self) -> None:
        request = self._request
        if self._decoder:
            trailers = self._decoder.finish()
            if trailers.keys() != ({self._trailer} - {None}):
                raise S3Error("MalformedTrailerError", "The trailer is not the one that x-amz-trailer announced.")
            if self._trailer:
                self._claimed = trailers[self._trailer]
        if self.size is not None and self._received != self.size:
            raise S3Error("IncompleteBody", "The body is shorter than its stated length.")
        if self._sha256:
            digest = self._sha256.hexdigest()
            if request.signature and request.signature.pending:
                if not request.signature.matches(request, digest):
                    raise mismatch()
                request.signature.pending = False
            elif digest != (request.payload_hash or "").lower():
                raise S3Error("XAmzContentSHA256Mismatch", "The body does not match x-amz-content-sha256.")
        self._verify()


def file_payload(request: S3Request) -> Payload:
    if "content-length" not in request.headers and "transfer-encoding" not in request.headers:
        raise S3Error("MissingContentLength", "You must provide the Content-Length HTTP header.")
    return Payload(request, MAX_UPLOAD_BYTES)


async def read_body(request: S3Request, most_bytes: int = MAX_DOCUMENT_BYTES, *, own_checksum: bool = True) -> bytes:
    payload = Payload(request, most_bytes, own_checksum=own_checksum)
    async with request.service.transfers.turn(request.http.connection, payload.size or most_bytes):
        return await payload.whole()


async def read_xml(request: S3Request, *roots: str, most_bytes: int = MAX_DOCUMENT_BYTES) -> Node:
    return parse_xml(await read_body(request, most_bytes), *roots)


async def settle_signature(request: S3Request, streams: bool) -> None:
    """Check a signature that waits for the body's hash. Unless the body is a file, it can be read again."""
    http, kept = request.http, []
    payload = Payload(request, MAX_UPLOAD_BYTES if streams else MAX_LIST_DOCUMENT_BYTES, own_checksum=False)
    async with request.service.transfers.turn(http.connection, 0 if streams else payload.size):
        while piece := await payload.read():
            if not streams:
                kept.append(piece)
    http.pieces, http.buffered_bytes = kept, sum(map(len, kept))
