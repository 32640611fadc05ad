"""Multipart uploads: parts arrive in any order, and one commit makes a file of them without copying."""

import hashlib
from collections.abc import Awaitable, Sequence
from contextlib import aclosing

from crushstore.namespace.calls.uploads import AbortUpload, CompleteUpload, CreateUpload, ListParts, PutPart
from crushstore.namespace.data import copies
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.data.writer import PartWriter
from crushstore.namespace.model.bucket_records import key_name_for
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.file.etags import PART_ETAG
from crushstore.namespace.model.names import encode_key
from crushstore.namespace.model.records import (
    Condition,
    Details,
    Part,
    PartListing,
    Run,
    Upload,
    UploadListing,
    Written,
)
from crushstore.namespace.routing.links import call_with_condition
from crushstore.namespace.routing.listing import list_uploads
from crushstore.namespace.routing.route import Route

MAX_PARTS = 10_000


def _check_number(number: int) -> None:
    if not 1 <= number <= MAX_PARTS:
        raise refusal(Code.INVALID_ARGUMENT, f"a part's number is from 1 to {MAX_PARTS}, not {number}")


class Uploads:
    def __init__(self, route: Route) -> None:
        self._route = route

    async def create(self, key: str, details: Details | None = None) -> Upload:
        if details and details.seal:
            await self._route.session.keys.number_of(details.seal.key)
        token = self._route.client.environment.random.getrandbits(64)
        return await self._route.call(CreateUpload(0, encode_key(key), token, details or Details()))

    async def get(self, key: str, upload_id: str) -> Upload:
        return (await self.parts(key, upload_id, limit=0)).upload

    def part_writer(
        self,
        key: str,
        upload_id: str,
        number: int,
        *,
        size_hint: int = 0,
        md5: bool = True,
        details: Details | None = None,
    ) -> PartWriter:
        """A part that is sent twice replaces the first. An upload that names a key needs its `details` here."""
        _check_number(number)
        return PartWriter(self._route, encode_key(key), upload_id, number, details or Details(), size_hint, md5)

    async def copy_part(
        self,
        reader: Reader,
        key: str,
        upload_id: str,
        number: int,
        start: int = 0,
        end: int | None = None,
        attributes: dict[str, bytes] | None = None,
    ) -> Part:
        """Make a part of the bytes from `start` up to `end` of a file from any bucket."""
        end = reader.head.size if end is None else end
        size, details = end - start, (await self.get(key, upload_id)).details
        if (
            size > self._route.session.tuning.inline_bytes
            and start >= len(reader.content.body)
            and copies.has_key(reader, key_name_for(details, self._route.info.settings))
            and copies.can_share(self._route, reader)
        ):
            return await self._share_part(reader, encode_key(key), upload_id, number, start, end, attributes or {})
        async with (
            self.part_writer(key, upload_id, number, size_hint=size, details=details) as writer,
            aclosing(reader.stream(start, end)) as pieces,
        ):
            async for piece in pieces:
                await writer.write(piece)
            return await writer.commit(attributes)

    async def _share_part(
        self,
        reader: Reader,
        key: bytes,
        upload_id: str,
        number: int,
        start: int,
        end: int,
        attributes: dict[str, bytes],
    ) -> Part:
        """The part's ETag is an MD5 of its bytes only if it is the whole of a file whose ETag is."""
        _check_number(number)
        head = reader.head
        if not 0 <= start < end <= head.size:
            raise refusal(Code.INVALID_ARGUMENT, f"a file of {head.size} bytes has none from {start} to {end}")
        etag = head.etag
        if end - start < head.size or not PART_ETAG.fullmatch(etag):
            etag = hashlib.md5(f"{etag}/{start}/{end}".encode(), usedforsecurity=False).hexdigest()

        def commit(runs: list[Run]) -> Awaitable[Part]:
            return self._route.call(
                PutPart(0, key, upload_id, Part(number, end - start, etag, attributes, 0, tuple(runs)))
            )

        return await copies.share(self._route, key, copies.runs_between(reader.content, start, end, 0), commit)

    async def parts(self, key: str, upload_id: str, *, after: int = 0, limit: int = 1000) -> PartListing:
        after, limit = (max(0, min(MAX_PARTS, number)) for number in (after, limit))
        return await self._route.call(ListParts(0, encode_key(key), upload_id, after, limit))

    async def complete(
        self,
        key: str,
        upload_id: str,
        parts: Sequence[tuple[int, str]],
        *,
        details: Details | None = None,
        condition: Condition | None = None,
        min_part_bytes: int = 5 << 20,
    ) -> Written:
        """Make a file of the parts with these numbers and ETags. The others are dropped."""
        session = self._route.session
        call = CompleteUpload(
            0,
            encode_key(key),
            upload_id,
            session.new_id(),
            list(parts),
            details,
            condition,
            min_part_bytes,
            session.tuning.page_runs,
        )
        return await call_with_condition(self._route, call)

    async def abort(self, key: str, upload_id: str) -> None:
        await self._route.call(AbortUpload(0, encode_key(key), upload_id))

    async def list(
        self,
        prefix: str = "",
        *,
        delimiter: str = "",
        after: str = "",
        after_upload: str | None = None,
        limit: int = 1000,
    ) -> UploadListing:
        return await list_uploads(self._route, prefix, delimiter, after, after_upload, limit)
