"""Asks that read, write and copy whole files and parts."""

from dataclasses import dataclass

from msgspec.structs import replace

from crushstore.access.needs import Permit, to_do, to_write
from crushstore.errors import MethodError
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.data.writer import PartWriter, Writer
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.file.content import END, Span
from crushstore.namespace.model.records import (
    ACL_ATTRIBUTE,
    IF_ABSENT,
    Condition,
    Details,
    Found,
    Part,
    PartListing,
    Seal,
    Upload,
    Written,
)
from crushstore.remote import asks
from crushstore.visits import views
from crushstore.visits.handles import not_open
from crushstore.visits.names import find, may_write
from crushstore.visits.visit import Visit, handler


@dataclass
class _Reading:
    permit: Permit
    source: asks.Source
    reader: Reader

    def close(self) -> None:
        """The reader lets go of its chunks once no read is using it."""


@dataclass
class _Writing:
    permit: Permit
    begun: asks.BeginWrite
    stream: Writer | PartWriter
    sealing: Details

    def close(self) -> None:
        self.stream.close()


def check_length(length: int) -> None:
    if not 0 <= length <= asks.PIECE_BYTES:
        raise refusal(Code.INVALID_ARGUMENT, f"one call reads from 0 to {asks.PIECE_BYTES} bytes")


def _replaces(condition: Condition | None) -> bool:
    return not (condition and condition.absent)


async def _open(visit: Visit, bucket: str, key: str, version: str | None) -> tuple[Permit, Reader]:
    permit = await visit.permit(bucket)
    reader = await find(visit, permit, key, version, permit.bucket.open(key, version, allow_encrypted=True))
    permit.bucket.refuse_encrypted(key, reader.head)
    return permit, reader


@handler
async def open_to_read(visit: Visit, ask: asks.Open) -> tuple[Found, list[Span], bool]:
    handle = None if ask.handle is None else visit.handles.claim(ask.handle)
    try:
        permit, reader = await _open(visit, ask.bucket, ask.key, ask.version)
        head = views.shown(permit, ask.key, reader.head)
        if head.runs and handle and ask.handle is not None:
            source = asks.Source(ask.handle, ask.bucket, ask.key, ask.version, head.file_id, head.etag)
            visit.handles.keep(ask.handle, handle, _Reading(permit, source, reader))
        writable = handle is None and may_write(permit, ask.key, exists=True)
        return Found(head, b"" if head.runs else await reader.read()), reader.data_ranges(), writable
    finally:
        if handle and ask.handle is not None and not handle.thing:
            visit.handles.drop(ask.handle)


async def _reopen(visit: Visit, source: asks.Source) -> _Reading:
    try:
        permit, reader = await _open(visit, source.bucket, source.key, source.version)
        if (reader.head.file_id, reader.head.etag) == (source.file_id, source.etag):
            return _Reading(permit, source, reader)
    except MethodError as error:
        if error.code != Code.NO_SUCH_KEY:
            raise
    raise refusal(Code.STALE, f"{source.bucket}/{source.key} was replaced or removed while it was being read")


async def reading_of(visit: Visit, source: asks.Source, *, keep: bool) -> _Reading:
    """The file is judged by what was opened here, never by what the client says of it."""
    if not keep and source.handle not in visit.handles.open:
        return await _reopen(visit, source)
    handle = visit.handles.claim(source.handle)
    async with handle.turn:
        if handle.thing is None:
            visit.handles.keep(source.handle, handle, await _reopen(visit, source))
        if not isinstance(reading := handle.thing, _Reading):
            raise not_open()
    opened = reading.source
    info = await visit.recent_rules(reading.permit.bucket.info, opened.bucket)
    views.to_get(opened.key, reading.reader.head, opened.version)(visit.caller, info)
    return reading


@handler
async def read(visit: Visit, ask: asks.Read) -> bytes | memoryview:
    check_length(ask.end - ask.start)
    reader = (await reading_of(visit, ask.source, keep=True)).reader
    pieces = [piece async for piece in reader.stream(ask.start, ask.end)]
    return pieces[0] if len(pieces) == 1 else b"".join(pieces)


async def _to_put(permit: Permit, key: str, sent: Details | None, condition: Condition | None) -> Details:
    details = views.taken(permit, sent)
    await permit.require(to_write(key, replace=_replaces(condition), details=details))
    return details


@handler
async def put(visit: Visit, ask: asks.Put) -> Written:
    permit = await visit.permit(ask.bucket)
    details = await _to_put(permit, ask.key, ask.details, ask.condition)
    return await permit.bucket.put(ask.key, ask.data, details, condition=ask.condition)


@handler
async def copy(visit: Visit, ask: asks.Copy) -> Written:
    reading = await reading_of(visit, ask.source, keep=False)
    permit, head = await visit.permit(ask.bucket), reading.reader.head
    readable = views.shown(reading.permit, reading.source.key, head).details
    carried = replace(readable, attributes={}, retention=None, legal_hold=None)
    if carried.seal and (default := permit.bucket.info.settings.encryption) is not None:
        carried.seal = Seal(default)
    details = await _to_put(permit, ask.key, ask.details or carried, ask.condition)
    if ask.details is None:
        details.attributes = {name: value for name, value in head.details.attributes.items() if name != ACL_ATTRIBUTE}
    return await permit.bucket.copy_from(reading.reader, ask.key, details, condition=ask.condition)


async def _to_continue(permit: Permit, key: str, upload_id: str, *, replace: bool) -> Details:
    """The upload's details, for a caller who may add to it."""
    try:
        details = (await permit.bucket.uploads.get(key, upload_id)).details
    except MethodError:
        permit.check(to_write(key, replace=replace))
        raise
    await permit.require(to_write(key, replace=replace, details=Details(seal=details.seal)))
    if details.encrypted:
        raise refusal(Code.ENCRYPTED, "an upload with a customer's key goes on over S3")
    return details


@handler
async def copy_part(visit: Visit, ask: asks.CopyPart) -> Part:
    reader, permit = (await reading_of(visit, ask.source, keep=False)).reader, await visit.permit(ask.bucket)
    await _to_continue(permit, ask.key, ask.part[0], replace=False)
    if not 0 <= ask.start <= ask.end <= reader.head.size:
        raise refusal(Code.INVALID_ARGUMENT, f"the file has no bytes from {ask.start} to {ask.end}")
    return _part(await permit.bucket.uploads.copy_part(reader, ask.key, *ask.part, ask.start, ask.end))


@handler
async def begin_write(visit: Visit, ask: asks.BeginWrite) -> None:
    handle = visit.handles.claim(ask.handle, is_upload=True)
    try:
        permit, size_hint = await visit.permit(ask.bucket), max(0, min(ask.size_hint, END))
        stream: Writer | PartWriter
        if ask.part:
            details = await _to_continue(permit, ask.key, ask.part[0], replace=False)
            stream = permit.bucket.uploads.part_writer(ask.key, *ask.part, size_hint=size_hint, details=details)
        else:
            details = await _to_put(permit, ask.key, ask.details, IF_ABSENT)
            stream = permit.bucket.writer(ask.key, details, size_hint=size_hint)
        if not handle.is_upload:
            raise not_open()
        visit.handles.keep(ask.handle, handle, _Writing(permit, ask, stream, Details(seal=details.seal)))
    except BaseException:
        visit.handles.drop(ask.handle)
        raise


def _writing(thing: object) -> _Writing:
    if not isinstance(thing, _Writing):
        raise not_open()
    return thing


@handler
async def write(visit: Visit, ask: asks.Write) -> None:
    handle = visit.handles.get(ask.handle)
    async with handle.turn:
        writing = _writing(handle.thing)
        try:
            info = await visit.recent_rules(writing.permit.bucket.info, writing.begun.bucket)
            to_write(writing.begun.key, replace=False, details=writing.sealing)(visit.caller, info)
            await writing.stream.write(ask.data)
        except BaseException:
            # The pieces that are on their way must not close the gap.
            writing.stream.close()
            raise


@handler
async def commit_file(visit: Visit, ask: asks.CommitFile) -> Written:
    handle = visit.handles.get(ask.handle)
    async with handle.turn:
        writing = _writing(handle.thing)
        if not isinstance(writing.stream, Writer):
            raise not_open()
        begun = writing.begun
        details = await _to_put(writing.permit, begun.key, ask.details or begun.details, ask.condition)
        return await writing.stream.commit(details, condition=ask.condition)


@handler
async def commit_part(visit: Visit, ask: asks.CommitPart) -> Part:
    handle = visit.handles.get(ask.handle)
    async with handle.turn:
        if not isinstance(stream := _writing(handle.thing).stream, PartWriter):
            raise not_open()
        return _part(await stream.commit())


def _part(part: Part) -> Part:
    return Part(part.number, part.size, part.etag, modified_ns=part.modified_ns)


def _upload(upload: Upload) -> Upload:
    return Upload(upload.key, upload.id, Details(upload.details.owner, seal=upload.details.seal), upload.started_ns)


@handler
async def create_upload(visit: Visit, ask: asks.CreateUpload) -> Upload:
    permit = await visit.permit(ask.bucket)
    details = await _to_put(permit, ask.key, ask.details, IF_ABSENT)
    return _upload(await permit.bucket.uploads.create(ask.key, details))


@handler
async def list_parts(visit: Visit, ask: asks.ListParts) -> PartListing:
    permit = await visit.permit(ask.bucket)
    await permit.require(to_do("s3:ListMultipartUploadParts", ask.key))
    page = await permit.bucket.uploads.parts(ask.key, ask.upload, after=ask.after, limit=ask.limit)
    return PartListing(_upload(page.upload), [*map(_part, page.parts)], page.truncated)


@handler
async def complete_upload(visit: Visit, ask: asks.CompleteUpload) -> Written:
    permit = await visit.permit(ask.bucket)
    await _to_continue(permit, ask.key, ask.upload, replace=_replaces(ask.condition))
    return await permit.bucket.uploads.complete(ask.key, ask.upload, ask.parts, condition=ask.condition)


@handler
async def abort_upload(visit: Visit, ask: asks.AbortUpload) -> None:
    permit = await visit.permit(ask.bucket)
    await permit.require(to_do("s3:AbortMultipartUpload", ask.key))
    await permit.bucket.uploads.abort(ask.key, ask.upload)
