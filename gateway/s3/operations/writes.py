"""PutObject, and what every way of making an object shares with it."""

from hashlib import md5

from crushstore.access import owner_of_new
from crushstore.access.acl import ACL
from crushstore.encryption.segments import sealed_size
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.data.writer import Stream
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.records import NULL_VERSION, Condition, Details, Head, Written
from gateway.http import Response
from gateway.http.transfers import SMALL_BYTES
from gateway.s3.body.payload import Source, file_payload
from gateway.s3.objects import layout
from gateway.s3.objects.encryption import Cipher, Sealer, new_cipher
from gateway.s3.objects.metadata import content_type_in, take_metadata
from gateway.s3.objects.preconditions import write_condition
from gateway.s3.objects.server_keys import new_file_headers, take_seal
from gateway.s3.operations import acls, lifecycle, object_lock, tags
from gateway.s3.posix import take_posix
from gateway.s3.request import S3Request


async def prepare(request: S3Request, copied_tags: dict[str, str] | None = None) -> tuple[Bucket, Details]:
    """Check that the caller may make the object that the headers describe. `copied_tags` replace the header's."""
    key, headers = request.key, request.headers
    details = Details(content_type=content_type_in(headers))
    if request.plain:

        def decide_plain(info: BucketInfo) -> None:
            request.check(info, "s3:PutObject", key)
            details.owner = owner_of_new(info, request.user)

        return (await request.guarded_bucket(decide_plain))[0], details

    take_metadata(headers, details)
    take_posix(key, request.user, details)
    actions = ["s3:PutObject", *object_lock.take_lock(request, details)]
    if copied_tags is not None or "x-amz-tagging" in headers:
        details.tags = tags.parse_tag_header(headers["x-amz-tagging"]) if copied_tags is None else copied_tags
        tags.note_requested_tags(request, details.tags)
        actions += ["s3:PutObjectTagging"] * bool(details.tags)
    wish = await acls.wish_in_headers(request) if acls.has_acl_headers(headers) else None

    def decide(info: BucketInfo) -> None:
        for action in actions:
            request.check(info, action, key)
        object_lock.require_lock_for(info, details)
        details.owner = owner_of_new(info, request.user, offered_to_bucket_owner=acls.gives_to_bucket_owner(wish))
        details.attributes.pop(ACL, None)
        if wish is not None and (stored := acls.acl_of_new_file(info, request.user, details.owner, wish)) is not None:
            if acls.shares(wish, details.owner, info.owner):
                request.check(info, "s3:PutObjectAcl", key)
            details.attributes[ACL] = stored

    bucket, _ = await request.guarded_bucket(decide)
    take_seal(headers, details)
    return bucket, details


def stored_size(source: Source, cipher: Cipher | None) -> int:
    return sealed_size(source.size or 0) if cipher else source.size or 0


async def pour(source: Source, writer: Stream, cipher: Cipher | None, part: int = 0) -> str | None:
    """Write all of the source, and return its ETag if that is not the MD5. By then it has passed every check."""
    if cipher:
        sealer = Sealer(cipher, part)
        while piece := await source.read():
            await writer.write(sealer.feed(piece))
        await writer.write(sealer.finish())
        return sealer.etag
    source.leave_md5_to_caller()
    while piece := await source.read():
        await writer.write(piece)
    if source.claimed_md5:
        source.verify_md5(await writer.md5())
    return None


async def store(
    request: S3Request, bucket: Bucket, details: Details, source: Source, condition: Condition | None
) -> tuple[Written, dict[str, str]]:
    """Return the new version, and the headers that describe it."""
    key, cipher, size = request.key, None if request.plain else new_cipher(request, details), source.size
    if size is not None and size <= SMALL_BYTES and not cipher:
        source.leave_md5_to_caller()
        data = await source.whole()
        digest = md5(data).digest()
        source.verify_md5(digest)
        if details.metadata:
            take_posix(key, request.user, details, data)
        if source.checksum:
            details.attributes[layout.CHECKSUM] = layout.encode_checksum(source.checksum)
        written = await bucket.put(key, data, details, condition=condition, etag=digest.hex())
    else:
        async with (
            bucket.writer(key, details, size_hint=stored_size(source, cipher), md5=not cipher) as writer,
            request.service.transfers.turn(request.http.connection, size, writer),
        ):
            etag = await pour(source, writer, cipher)
            if source.checksum:
                details.attributes[layout.CHECKSUM] = layout.encode_checksum(source.checksum)
            written, size = await writer.commit(details, condition=condition, etag=etag), writer.size
    headers = written_headers(bucket.info, key, written, size, details)
    return written, headers | (cipher.headers if cipher else new_file_headers(details, bucket.info))


def written_headers(info: BucketInfo, key: str, written: Written, size: int, details: Details) -> dict[str, str]:
    headers = {}
    if written.version != NULL_VERSION:
        headers["x-amz-version-id"] = written.version
    if info.settings.lifecycle:
        head = Head(written.file_id, size, written.etag, details, written.modified_ns)
        headers |= lifecycle.expiration_header(info, key, head)
    return headers


async def put_object(request: S3Request) -> Response:
    payload = file_payload(request)
    condition = None if request.plain else write_condition(request.headers)
    bucket, details = await prepare(request)
    written, headers = await store(request, bucket, details, payload, condition)
    headers["ETag"] = f'"{written.etag}"'
    if payload.checksum:
        headers |= payload.checksum.headers
    return Response(200, headers)
