"""Multipart uploads."""

from dataclasses import dataclass
from itertools import pairwise

import msgspec

from crushstore.access import AccessDeniedError, allows, owner_of, refuse_if_blocked
from crushstore.access.acl import ACL, load_grants
from crushstore.encryption.segments import plain_size
from crushstore.errors import MethodError
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.file.etags import PART_ETAG, multipart_etag
from crushstore.namespace.model.records import Details, Part, Upload, Written
from crushstore.wire.dates import SECOND_NS, iso_seconds
from gateway.http import Response
from gateway.http.keep_alive import keeping_alive
from gateway.s3.body import checksums
from gateway.s3.body.payload import MAX_LIST_DOCUMENT_BYTES, Source, file_payload, read_body
from gateway.s3.documents import Node, branch, leaf, leaves, malformed, parse_xml, person, xml_response
from gateway.s3.errors import S3Error
from gateway.s3.objects import layout
from gateway.s3.objects.encryption import Cipher, cipher_of, customer_key, new_cipher
from gateway.s3.objects.preconditions import bare_etag, write_condition
from gateway.s3.objects.server_keys import seal_headers
from gateway.s3.operations import lifecycle, writes
from gateway.s3.operations.reads import MAX_PARTS, part_number
from gateway.s3.request import S3Request

MIN_PART_BYTES = 5 << 20
# Attributes that only an upload has.
_PLAN = "upload:checksum"  # ALGORITHM TYPE
_INITIATOR = "upload:initiator"


def _plan(upload: Upload) -> tuple[str, str]:
    algorithm, _, kind = upload.details.attributes.get(_PLAN, b"").decode().partition(" ")
    return algorithm, kind


def _initiator(upload: Upload) -> str:
    return upload.details.attributes.get(_INITIATOR, b"").decode() or upload.details.owner


def describe_upload(bucket: Bucket, upload: Upload) -> str:
    algorithm, kind = _plan(upload)
    return (
        person("Initiator", _initiator(upload))
        + person("Owner", owner_of(bucket.info, upload.details))
        + leaves(StorageClass="STANDARD", ChecksumAlgorithm=algorithm or None, ChecksumType=kind or None)
    )


def _size(upload: Upload, part: Part) -> int:
    return plain_size(part.size) if upload.details.encrypted else part.size


async def create_multipart_upload(request: S3Request) -> Response:
    request.learned["s3:objectcreationoperation"] = "false"
    bucket, details = await writes.prepare(request)
    cipher = new_cipher(request, details)
    headers = dict(cipher.headers) if cipher else {}
    algorithm, kind = (request.headers.get(f"x-amz-checksum-{name}") for name in ("algorithm", "type"))
    if algorithm is not None:
        algorithm = checksums.algorithm_named(algorithm)
        kind = checksums.multipart_kind(algorithm, kind)
        details.attributes[_PLAN] = f"{algorithm} {kind}".encode()
        headers |= {"x-amz-checksum-algorithm": algorithm, "x-amz-checksum-type": kind}
    elif kind is not None:
        raise S3Error("InvalidRequest", "x-amz-checksum-type needs x-amz-checksum-algorithm.")
    details.attributes[_INITIATOR] = (request.user or "").encode()
    upload = await bucket.uploads.create(request.key, details)
    return xml_response(
        "InitiateMultipartUploadResult",
        leaves(Bucket=bucket.name, Key=request.key, UploadId=upload.id),
        headers=headers | seal_headers(upload.details) | lifecycle.abort_headers(bucket.info, upload),
    )


async def _bucket_for_upload(request: S3Request) -> Bucket:
    request.learned["s3:objectcreationoperation"] = "true" if request.http.method == "POST" else "false"
    try:
        return await request.bucket_for("s3:PutObject", request.key)
    except AccessDeniedError as denied:
        # Only the request that began the upload names its key, so a policy that demands one must see that.
        try:
            upload = await (await request.settled_bucket(None)).uploads.get(request.key, request.query["uploadId"])
        except MethodError:
            raise denied from None
        request.learned |= {f"s3:{name}": value for name, value in seal_headers(upload.details).items()}
        return await request.bucket_for("s3:PutObject", request.key)


async def prepare_part(request: S3Request, source: Source) -> tuple[Bucket, Upload, Cipher | None]:
    """Check that the caller may add the part, and tell the source which checksum the upload wants."""
    part_number(request)
    bucket = await _bucket_for_upload(request)
    upload = await bucket.uploads.get(request.key, request.query["uploadId"])
    cipher = cipher_of(request, upload.details)
    if algorithm := _plan(upload)[0]:
        source.compute(algorithm)
    return bucket, upload, cipher


async def store_part(
    request: S3Request, source: Source, bucket: Bucket, upload: Upload, cipher: Cipher | None
) -> tuple[Part, dict[str, str]]:
    key, number = request.key, part_number(request)
    size = writes.stored_size(source, cipher)
    async with (
        bucket.uploads.part_writer(
            key, upload.id, number, size_hint=size, md5=not cipher, details=upload.details
        ) as writer,
        request.service.transfers.turn(request.http.connection, source.size, writer),
    ):
        etag = await writes.pour(source, writer, cipher, number)
        attributes = {layout.CHECKSUM: layout.encode_checksum(source.checksum)} if source.checksum else {}
        part = await writer.commit(attributes, etag=etag)
    return part, dict(cipher.headers) if cipher else seal_headers(upload.details)


async def upload_part(request: S3Request) -> Response:
    payload = file_payload(request)
    part, headers = await store_part(request, payload, *await prepare_part(request, payload))
    return Response(200, headers | {"ETag": f'"{part.etag}"'} | (payload.checksum.header if payload.checksum else {}))


async def _own_upload(request: S3Request, action: str) -> tuple[Bucket, Upload]:
    """Whoever began an upload, and may still write, needs no other permission for it."""
    bucket, key, upload_id = await request.settled_bucket(None), request.key, request.query["uploadId"]
    if request.user is not None and not allows(request, bucket.info, action, key):
        request.check(bucket.info, "s3:PutObject", key)
        if _initiator(upload := await bucket.uploads.get(key, upload_id)) == request.user != bucket.info.owner:
            return bucket, upload
    request.check(bucket.info, action, key)
    return bucket, await bucket.uploads.get(key, upload_id)


async def abort_multipart_upload(request: S3Request) -> Response:
    bucket, upload = await _own_upload(request, "s3:AbortMultipartUpload")
    await bucket.uploads.abort(upload.key, upload.id)
    return Response(204)


async def list_parts(request: S3Request) -> Response:
    after, limit = request.number("part-number-marker", 0), request.number("max-parts", 1000, 1000)
    bucket, upload = await _own_upload(request, "s3:ListMultipartUploadParts")
    page = await bucket.uploads.parts(upload.key, upload.id, after=after, limit=limit)
    rows = [
        branch(
            "Part",
            leaves(PartNumber=part.number, LastModified=iso_seconds(part.modified_ns // SECOND_NS)),
            leaves(ETag=f'"{part.etag}"', Size=_size(upload, part)),
            checksum.element if (checksum := layout.checksum_in(part.attributes)) else "",
        )
        for part in page.parts
    ]
    return xml_response(
        "ListPartsResult",
        leaves(Bucket=bucket.name, Key=upload.key, UploadId=upload.id),
        describe_upload(bucket, upload),
        leaves(PartNumberMarker=after, NextPartNumberMarker=page.parts[-1].number if page.parts else after),
        leaves(MaxParts=limit, IsTruncated=page.truncated),
        *rows,
        headers=lifecycle.abort_headers(bucket.info, upload),
    )


@dataclass
class _Named:
    """A part as the client names it."""

    number: int
    etag: str
    checksums: dict[str, str]


def _named_parts(root: Node) -> list[_Named]:
    named = []
    for node in root.only("Part").all("Part"):
        number = node.integer("PartNumber")
        if number is None:
            raise malformed("Part needs PartNumber")
        names = [name for name in node.names if name.startswith("Checksum")]
        claims = {name.removeprefix("Checksum"): text for name in names if (text := node.child(name).value.strip())}
        named.append(_Named(number, bare_etag(node.child("ETag").value), claims))
    if not 1 <= len(named) <= MAX_PARTS:
        raise malformed(f"an upload is completed with 1 to {MAX_PARTS} parts")
    if any(before.number >= after.number for before, after in pairwise(named)):
        raise S3Error("InvalidPartOrder", "The parts must be listed in ascending order of their numbers.")
    return named


async def _find_parts(bucket: Bucket, upload: Upload, named: list[_Named]) -> list[Part]:
    stored: dict[int, Part] = {}
    while True:
        page = await bucket.uploads.parts(upload.key, upload.id, after=max(stored, default=0))
        stored |= {part.number: part for part in page.parts}
        if not page.truncated:
            break
    for each in named:
        part = stored.get(each.number)
        if part is None or part.etag != each.etag:
            raise S3Error("InvalidPart", f"Part {each.number} was not uploaded, or has another ETag.")
        checksum = layout.checksum_in(part.attributes)
        if each.checksums and each.checksums != ({checksum.algorithm: checksum.text} if checksum else {}):
            raise S3Error("InvalidPart", f"Part {each.number} was not uploaded with this checksum.")
    for each in named[:-1]:
        if _size(upload, stored[each.number]) < MIN_PART_BYTES:
            raise S3Error("EntityTooSmall", f"Part {each.number} is under 5 MiB, which only the last may be.")
    return [stored[each.number] for each in named]


def _finished_details(request: S3Request, upload: Upload, parts: list[Part]) -> Details:
    sizes, (algorithm, kind) = [_size(upload, part) for part in parts], _plan(upload)
    if request.number("x-amz-mp-object-size", sum(sizes)) != sum(sizes):
        raise S3Error("InvalidRequest", f"x-amz-mp-object-size is not the sum of the parts, {sum(sizes)}.")
    claim, asked_kind = checksums.claimed_checksum(request.headers), request.headers.get("x-amz-checksum-type")
    if claim and not algorithm:
        algorithm, kind = claim[0], checksums.multipart_kind(claim[0], asked_kind)
    if algorithm and asked_kind is not None and asked_kind.upper() != kind:
        raise S3Error("InvalidRequest", f"The upload was created with the checksum type {kind}.")
    attributes = {name: value for name, value in upload.details.attributes.items() if name not in (_PLAN, _INITIATOR)}
    digests = []
    if algorithm:
        found = [layout.checksum_in(part.attributes) for part in parts]
        digests = [each.digest for each in found if each and each.algorithm == algorithm]
        if len(digests) < len(parts) or (claim and claim[0] != algorithm):
            raise S3Error("InvalidRequest", "The checksum's algorithm is not that of every part.")
        checksum = checksums.combine(algorithm, kind, digests, sizes)
        if claim:
            checksum.verify(claim[1])
        attributes[layout.CHECKSUM] = layout.encode_checksum(checksum)
    attributes[layout.PARTS] = layout.PartTable(upload.id, [part.number for part in parts], sizes, digests).encode()
    return msgspec.structs.replace(upload.details, attributes=attributes)


async def _completed_before(request: S3Request, bucket: Bucket, named: list[_Named]) -> tuple[Written, int, Details]:
    """A client that missed the answer asks again, and gets the same one while the object is still current."""
    try:
        head = await bucket.head(request.key)
    except MethodError as error:
        if error.code != Code.NO_SUCH_KEY:
            raise
    else:
        table = layout.part_table(head)
        if table and table.upload_id == request.query["uploadId"]:
            etags = [each.etag for each in named]
            same = table.numbers == [each.number for each in named] and all(map(PART_ETAG.fullmatch, etags))
            if not same or multipart_etag(etags) != head.etag:
                raise S3Error("InvalidPart", "The upload was completed with other parts.")
            return Written(head.file_id, head.etag, head.modified_ns, head.version), head.size, head.details
    raise S3Error("NoSuchUpload", "The upload does not exist. It may have been aborted or completed.")


async def _bucket_to_complete(request: S3Request, upload: Upload) -> Bucket:
    """The public access block may be newer than the upload's ACL."""
    grants = load_grants(upload.details.attributes.get(ACL), upload.details.owner)

    def decide(info: BucketInfo) -> None:
        request.check(info, "s3:PutObject", upload.key)
        refuse_if_blocked(info, grants)

    return (await request.guarded_bucket(decide))[0]


async def complete_multipart_upload(request: S3Request) -> Response:
    key, condition = request.key, write_condition(request.headers)
    bucket = await _bucket_for_upload(request)
    body = await read_body(request, MAX_LIST_DOCUMENT_BYTES, own_checksum=False)
    named = _named_parts(parse_xml(body, "CompleteMultipartUpload", "CompleteMultipartUploadRequest"))
    try:
        upload = await bucket.uploads.get(key, request.query["uploadId"])
        bucket = await _bucket_to_complete(request, upload)
        if customer_key(request):
            cipher_of(request, upload.details)
        parts = await _find_parts(bucket, upload, named)
        details, size = _finished_details(request, upload, parts), sum(part.size for part in parts)
        pairs = [(part.number, part.etag) for part in parts]
        async with keeping_alive(request.http):
            written = await bucket.uploads.complete(key, upload.id, pairs, details=details, condition=condition)
    except MethodError as error:
        if error.code != Code.NO_SUCH_UPLOAD:
            raise
        written, size, details = await _completed_before(request, bucket, named)
    checksum = layout.checksum_in(details.attributes)
    cipher = cipher_of(request, details) if customer_key(request) else None
    encryption = cipher.headers if cipher else seal_headers(details)
    return xml_response(
        "CompleteMultipartUploadResult",
        leaves(Location=request.url_of(key), Bucket=bucket.name, Key=key, ETag=f'"{written.etag}"'),
        checksum.element + leaf("ChecksumType", checksum.kind) if checksum else "",
        headers=writes.written_headers(bucket.info, key, written, size, details) | encryption,
    )
