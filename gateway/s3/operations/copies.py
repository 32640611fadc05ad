"""CopyObject and UploadPartCopy. The library copies, unless the bytes must be decrypted or encrypted on the way."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from crushstore.access import AccessDeniedError, allows
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.model.file.metadata import with_metadata
from crushstore.namespace.model.records import ADMIN
from crushstore.wire.dates import SECOND_NS, iso_seconds
from gateway.http import Response
from gateway.http.keep_alive import keeping_alive
from gateway.http.messages import Piece
from gateway.s3.body.checksums import Checksum, algorithm_named
from gateway.s3.body.payload import MAX_UPLOAD_BYTES, Source
from gateway.s3.documents import leaf, leaves, xml_response
from gateway.s3.errors import S3Error
from gateway.s3.objects import layout
from gateway.s3.objects.encryption import SOURCE_HEADER, Cipher, cipher_of, customer_key
from gateway.s3.objects.metadata import STORED_HEADERS, copy_metadata
from gateway.s3.objects.preconditions import failed, is_wanted, parse_copy_range, write_condition
from gateway.s3.objects.server_keys import new_file_headers, seal_headers
from gateway.s3.operations import writes
from gateway.s3.operations.multipart import prepare_part, store_part
from gateway.s3.operations.reads import part_number, plain_bytes
from gateway.s3.request import S3Request
from gateway.s3.target import check_key, parse_query, unquote


class _Copied(Source):
    def __init__(self, pieces: AsyncGenerator[Piece], size: int) -> None:
        if size > MAX_UPLOAD_BYTES:
            raise S3Error("InvalidRequest", f"One request may copy {MAX_UPLOAD_BYTES} bytes. Copy the rest in parts.")
        self.size = size
        self._pieces = pieces

    async def read(self) -> bytes:
        piece = bytes(await anext(self._pieces, b""))
        if piece:
            self._update(piece)
        else:
            self._verify()
        return piece

    async def checksum_attribute(self, known: Checksum | None = None) -> dict[str, bytes]:
        """For a copy that the library makes. The bytes are read here only if their checksum is wanted and not known."""
        if known and (known.algorithm, known.kind) == (self.algorithm, "FULL_OBJECT"):
            self.checksum = known
        elif self.algorithm:
            while await self.read():
                pass
        return {layout.CHECKSUM: layout.encode_checksum(self.checksum)} if self.checksum else {}


@dataclass
class _Original:
    reader: Reader
    cipher: Cipher | None
    is_target: bool
    tags_readable: bool
    headers: dict[str, str]


async def _open_original(request: S3Request) -> _Original:
    path, _, query = request.headers["x-amz-copy-source"].partition("?")
    name, _, key = unquote(path).removeprefix("/").partition("/")
    parameters = parse_query(query)
    version = parameters.pop("versionId", None)
    if not name or not key or parameters or version == "":
        raise S3Error("InvalidArgument", "x-amz-copy-source must be BUCKET/KEY, with ?versionId=ID or nothing after.")
    bucket, reader = await request.open("s3:GetObject", name, check_key(key), version)
    info, head = bucket.info, reader.head
    if request.headers.get("x-amz-source-expected-bucket-owner", info.owner) != info.owner:
        raise AccessDeniedError("Access denied: the source bucket's owner is not the one expected.")
    if not is_wanted(request.headers, head, "x-amz-copy-source-"):
        raise failed()
    return _Original(
        reader,
        cipher_of(request, head.details, SOURCE_HEADER),
        (name, key, version) == (request.bucket_name, request.key, None),
        allows(request, info, "s3:GetObjectTagging", key, head),
        {} if info.settings.versioning == "off" else {"x-amz-copy-source-version-id": head.version},
    )


def _replaces(request: S3Request, what: str) -> bool:
    directive = request.headers.get(f"x-amz-{what}-directive", "COPY")
    if directive not in ("COPY", "REPLACE"):
        raise S3Error("InvalidArgument", f"x-amz-{what}-directive must be COPY or REPLACE.")
    return directive == "REPLACE"


async def copy_object(request: S3Request) -> Response:
    condition = write_condition(request.headers)
    original = await _open_original(request)
    head, algorithm = original.reader.head, request.headers.get("x-amz-checksum-algorithm")
    copied_tags = None if _replaces(request, "tagging") else head.details.tags
    if copied_tags and not original.tags_readable:
        raise AccessDeniedError("Access denied: copying the source's tags needs s3:GetObjectTagging.")
    bucket, details = await writes.prepare(request, copied_tags)
    if not _replaces(request, "metadata"):
        rekeys = original.cipher or customer_key(request) or details.seal
        changes = algorithm or rekeys or "x-amz-storage-class" in request.headers
        if original.is_target and not changes:
            raise S3Error("InvalidRequest", "A copy of an object onto itself must change its metadata or encryption.")
        for name in STORED_HEADERS:
            details.attributes.pop(name, None)
        copy_metadata(head.details, details)
    elif head.details.posix:
        details.posix = with_metadata(head.details.posix, details.metadata, trusted=request.user == ADMIN)
    size, old_checksum = layout.size_of(head), layout.checksum_in(head.details.attributes)
    async with (
        keeping_alive(request.http),
        aclosing(plain_bytes(request, original.reader, original.cipher, 0, size)) as pieces,
    ):
        source = _Copied(pieces, size)
        if algorithm := algorithm or (old_checksum.algorithm if old_checksum else None):
            source.compute(algorithm_named(algorithm))
        if original.cipher or customer_key(request):
            written, headers = await writes.store(request, bucket, details, source, condition)
        else:
            details.attributes |= await source.checksum_attribute(old_checksum)
            async with request.service.transfers.turn(request.http.connection, size):
                written = await bucket.copy_from(original.reader, request.key, details, condition=condition)
            headers = writes.written_headers(bucket.info, request.key, written, size, details)
            headers |= new_file_headers(details, bucket.info)
    return xml_response(
        "CopyObjectResult",
        leaves(ETag=f'"{written.etag}"', LastModified=iso_seconds(written.modified_ns // SECOND_NS)),
        source.checksum.element + leaf("ChecksumType", source.checksum.kind) if source.checksum else "",
        headers=headers | original.headers,
    )


async def upload_part_copy(request: S3Request) -> Response:
    original = await _open_original(request)
    size, span = layout.size_of(original.reader.head), request.headers.get("x-amz-copy-source-range")
    start, end = (0, size) if span is None else parse_copy_range(span, size)
    async with (
        keeping_alive(request.http),
        aclosing(plain_bytes(request, original.reader, original.cipher, start, end)) as pieces,
    ):
        source = _Copied(pieces, end - start)
        bucket, upload, cipher = await prepare_part(request, source)
        if original.cipher or cipher:
            part, headers = await store_part(request, source, bucket, upload, cipher)
        else:
            attributes, headers = await source.checksum_attribute(), seal_headers(upload.details)
            async with request.service.transfers.turn(request.http.connection, source.size):
                part = await bucket.uploads.copy_part(
                    original.reader, request.key, upload.id, part_number(request), start, end, attributes
                )
    return xml_response(
        "CopyPartResult",
        leaves(ETag=f'"{part.etag}"', LastModified=iso_seconds(part.modified_ns // SECOND_NS)),
        source.checksum.element if source.checksum else "",
        headers=headers | original.headers,
    )
