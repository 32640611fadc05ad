"""GetObject, HeadObject and GetObjectAttributes."""

from collections.abc import AsyncGenerator
from functools import partial

from crushstore.access import allows
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.file.content_types import content_type_of
from crushstore.namespace.model.records import Head
from crushstore.wire.dates import SECOND_NS, http_date
from gateway.http import Response
from gateway.http.messages import Piece
from gateway.s3.authentication import as_header
from gateway.s3.body.checksums import Checksum
from gateway.s3.documents import branch, leaf, leaves, xml_response
from gateway.s3.errors import S3Error
from gateway.s3.objects import layout
from gateway.s3.objects.encryption import Cipher, cipher_of
from gateway.s3.objects.metadata import STORED_HEADERS, header_value, metadata_headers
from gateway.s3.objects.preconditions import is_wanted, parse_range, range_still_applies
from gateway.s3.objects.server_keys import asks_for_key, seal_headers
from gateway.s3.objects.versions import version_header
from gateway.s3.operations import lifecycle, object_lock
from gateway.s3.request import S3Request

MAX_PARTS = 10_000
_OVERRIDES = {f"response-{name.lower()}": name for name in (*STORED_HEADERS.values(), "Content-Type")}
_NOT_MODIFIED_HEADERS = ("ETag", "Last-Modified", "Cache-Control", "Expires", "x-amz-version-id")
_ATTRIBUTES = {"ETag", "Checksum", "ObjectParts", "StorageClass", "ObjectSize"}


def part_number(request: S3Request) -> int:
    number = request.number("partNumber", 0)
    if not 1 <= number <= MAX_PARTS:
        raise S3Error("InvalidArgument", f"partNumber must be a whole number from 1 to {MAX_PARTS}.")
    return number


def plain_bytes(
    request: S3Request, reader: Reader, cipher: Cipher | None, start: int, end: int
) -> AsyncGenerator[Piece]:
    read = partial(request.service.transfers.download, reader)
    return cipher.stream(read, layout.plain_parts(reader.head), start, end) if cipher else read(start, end)


def _object_headers(request: S3Request, info: BucketInfo, head: Head) -> dict[str, str]:
    details, settings = head.details, info.settings
    headers = {
        "ETag": f'"{head.etag}"',
        "Last-Modified": http_date(head.modified_ns // SECOND_NS),
        "Content-Type": header_value(content_type_of(request.key, head)),
        "Accept-Ranges": "bytes",
    }
    if details.attributes or details.metadata or details.posix:
        headers |= metadata_headers(details)
    if details.seal:
        headers |= seal_headers(details)
    if settings.versioning != "off":
        headers["x-amz-version-id"] = head.version
    if details.tags and allows(request, info, "s3:GetObjectTagging", request.key, head):
        headers["x-amz-tagging-count"] = str(len(details.tags))
    if settings.object_lock:
        headers |= object_lock.lock_headers(request, info, head)
    if settings.lifecycle and request.version is None:
        headers |= lifecycle.expiration_header(info, request.key, head)
    return headers


def _part(request: S3Request, head: Head, size: int, headers: dict[str, str]) -> tuple[int, int]:
    if "range" in request.headers:
        raise S3Error("InvalidRequest", "Cannot specify both Range header and partNumber query parameter.")
    index, table = part_number(request) - 1, layout.part_table(head)
    sizes = table.sizes if table else [size]
    if index >= len(sizes):
        raise S3Error("InvalidPart", f"The object has {len(sizes)} parts.")
    if table:
        headers["x-amz-mp-parts-count"] = str(len(sizes))
    if whole := layout.checksum_in(head.details.attributes):
        headers |= whole.headers | (Checksum(whole.algorithm, table.digests[index]).header if table else {})
    return sum(sizes[:index]), sum(sizes[: index + 1])


def _select(request: S3Request, head: Head, headers: dict[str, str]) -> tuple[int, Cipher | None, int, int]:
    """Apply the request's options to `headers`. Return the status, the key, and the bytes to send."""
    asked, size, cipher = request.headers, layout.size_of(head), cipher_of(request, head.details)
    if asks_for_key(asked):
        raise S3Error("InvalidArgument", "A read does not name a key that the server holds.")
    if not is_wanted(asked, head):
        for name in headers.keys() - _NOT_MODIFIED_HEADERS:
            del headers[name]
        return 304, None, 0, 0
    for parameter in _OVERRIDES.keys() & request.query.keys():
        if request.user is None:
            raise S3Error("InvalidRequest", "Only a signed request can override response headers.")
        headers[_OVERRIDES[parameter]] = as_header(parameter, request.query[parameter])
    if cipher:
        headers |= cipher.headers
    span = None
    if "partNumber" in request.query:
        span = _part(request, head, size, headers)
    elif "range" in asked and range_still_applies(asked.get("if-range"), head):
        span = parse_range(asked["range"], size)
    wants_checksum = asked.get("x-amz-checksum-mode", "").upper() == "ENABLED"
    if wants_checksum and span is None and (checksum := layout.checksum_in(head.details.attributes)):
        headers |= checksum.headers
    if span is None or span[0] == span[1]:
        return 200, cipher, *(span or (0, size))
    headers["Content-Range"] = f"bytes {span[0]}-{span[1] - 1}/{size}"
    return 206, cipher, *span


async def get_object(request: S3Request) -> Response:
    bucket, reader = await request.open("s3:GetObject", request.bucket_name, request.key, request.version)
    head = reader.head
    headers = _object_headers(request, bucket.info, head)
    if reader.data is not None and request.plain and not request.query and not head.details.encrypted:
        return Response(200, headers, reader.data)
    status, cipher, start, end = _select(request, head, headers)
    if reader.data is not None and not cipher:
        return Response(status, headers, reader.data[start:end])
    stream = plain_bytes(request, reader, cipher, start, end)
    # The first piece is read before the status is sent, so that most failures can still be named.
    return Response(status, headers, await anext(stream, b""), stream, end - start)


async def head_object(request: S3Request) -> Response:
    bucket, head = await request.head("s3:GetObject")
    headers = _object_headers(request, bucket.info, head)
    if request.plain and not request.query and not head.details.encrypted:
        return Response(200, headers, length=head.size)
    status, _, start, end = _select(request, head, headers)
    return Response(status, headers, length=end - start)


def _object_parts(request: S3Request, table: layout.PartTable, checksum: Checksum | None) -> str:
    after, limit = request.number("x-amz-part-number-marker", 0), request.number("x-amz-max-parts", 1000, 1000)
    later = [index for index, number in enumerate(table.numbers) if number > after]
    page = later[:limit]
    return branch(
        "ObjectParts",
        leaves(
            PartsCount=len(table.numbers),
            PartNumberMarker=after,
            NextPartNumberMarker=table.numbers[page[-1]] if page else None,
            MaxParts=limit,
            IsTruncated=len(later) > limit,
        ),
        *(
            branch(
                "Part",
                leaves(PartNumber=table.numbers[index], Size=table.sizes[index]),
                Checksum(checksum.algorithm, table.digests[index]).element if checksum else "",
            )
            for index in page
        ),
    )


async def get_object_attributes(request: S3Request) -> Response:
    wanted = {name.strip() for name in request.headers.get("x-amz-object-attributes", "").split(",")}
    if not wanted <= _ATTRIBUTES:
        raise S3Error("InvalidArgument", f"x-amz-object-attributes must list some of {', '.join(sorted(_ATTRIBUTES))}.")
    bucket, head = await request.head("s3:GetObject")
    cipher_of(request, head.details)
    checksum, table = layout.checksum_in(head.details.attributes), layout.part_table(head)
    found = {
        "ETag": leaf("ETag", head.etag),
        "Checksum": branch("Checksum", checksum.element, leaf("ChecksumType", checksum.kind)) if checksum else "",
        "ObjectParts": _object_parts(request, table, checksum) if table else "",
        "StorageClass": leaf("StorageClass", "STANDARD"),
        "ObjectSize": leaf("ObjectSize", layout.size_of(head)),
    }
    headers = {"Last-Modified": http_date(head.modified_ns // SECOND_NS)} | version_header(bucket.info, head)
    elements = [element for name, element in found.items() if name in wanted]
    return xml_response("GetObjectAttributesResponse", *elements, headers=headers)
