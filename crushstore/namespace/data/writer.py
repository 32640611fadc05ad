"""Streams a file or a part in. Nothing is visible, and the old file is unharmed, until the commit."""

import asyncio
import functools
from typing import TYPE_CHECKING, Self

from crushstore.errors import CrushstoreError
from crushstore.namespace.calls.claims import PutRestored
from crushstore.namespace.calls.files import PutFile
from crushstore.namespace.calls.uploads import PutPart
from crushstore.namespace.data.blobs import Blob
from crushstore.namespace.data.puts import put_small
from crushstore.namespace.data.sealing import labelled
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.file.etags import PART_ETAG
from crushstore.namespace.model.records import Condition, Details, Part, Run, Written
from crushstore.namespace.routing.links import call_with_condition
from crushstore.namespace.routing.route import Route

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.hashes import Hash

_OFFLOAD_BYTES = 256 << 10


def _new_md5() -> Hash:
    """MD5 is a quarter of a large write's work, and this library's OpenSSL is often newer and faster than Python's."""
    from cryptography.hazmat.primitives.hashes import MD5, Hash

    return Hash(MD5())


class Stream:
    def __init__(self, route: Route, key: bytes, details: Details, size_hint: int, md5: bool) -> None:
        self._details = details
        self.size = 0
        self.chunk_bytes = route.session.tuning.chunk_bytes  # Lower it before the first write, to buffer less.
        self._route = route
        self._key = key
        self._size_hint = size_hint
        self._pieces: list[memoryview] = []
        self._buffered = 0
        self._hashed = 0  # How many of the buffered bytes.
        self._blob: Blob | None = None
        self._md5 = _new_md5() if md5 else None
        self._hashing: asyncio.Future[None] | None = None
        self._open = True

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Abandon whatever was not committed."""
        self._open = False
        self._pieces = []
        if self._blob:
            self._blob.close()

    def _require_open(self) -> None:
        if not self._open:
            raise CrushstoreError("this writer is closed: it was committed or abandoned, or a write failed")

    async def write(self, data: bytes | bytearray | memoryview) -> None:
        self._require_open()
        view = memoryview(data).cast("B")
        if not isinstance(view.obj, bytes):
            view = memoryview(bytes(view))  # The caller may reuse its buffer.
        self.size += len(view)
        chunk_bytes = self.chunk_bytes
        try:
            while view:
                if self._buffered == chunk_bytes:
                    await self._send()
                piece, view = view[: chunk_bytes - self._buffered], view[chunk_bytes - self._buffered :]
                self._pieces.append(piece)
                self._buffered += len(piece)
        except BaseException:
            self.close()
            raise

    def _joined(self) -> memoryview:
        return self._pieces[0] if len(self._pieces) == 1 else memoryview(b"".join(self._pieces))

    async def _hash(self, data: memoryview) -> None:
        """Hash the part of the buffer `data` that is new, beside the writes."""
        if self._hashing:
            await self._hashing
        data, self._hashed = data[self._hashed :], len(data)
        if self._md5 and len(data) >= _OFFLOAD_BYTES:
            offload = self._route.client.environment.offload
            self._hashing = asyncio.ensure_future(offload(functools.partial(self._md5.update, data)))
        elif self._md5:
            self._md5.update(data)

    async def _send(self) -> None:
        data = self._joined()
        await self._hash(data)
        self._pieces, self._buffered, self._hashed = [], 0, 0
        self._blob = self._blob or Blob(
            self._route, self._key, self._size_hint, chunk_bytes=self.chunk_bytes, details=self._details
        )
        await self._blob.add(data)

    async def md5(self) -> bytes:
        """The digest of everything written so far."""
        if self._md5 is None:
            raise CrushstoreError("this writer was made with md5=False, so its commit needs an etag")
        self._pieces = [self._joined()]
        await self._hash(self._pieces[0])
        if self._hashing:
            await self._hashing
        return self._md5.copy().finalize()

    async def finish(self, inline_bytes: int) -> tuple[memoryview, Run | None]:
        """Return the bytes if they are few, and otherwise the run that names them, once its chunks are safe."""
        self._require_open()
        self._open = False
        if self._blob is None and self._buffered <= inline_bytes:
            return self._joined(), None
        self._size_hint = self.size
        if self._buffered:
            await self._send()
        blob = self.blob
        await blob.drain()
        return memoryview(b""), blob.run(0, self.size, 0)

    @property
    def blob(self) -> Blob:
        if self._blob is None:
            raise CrushstoreError("no chunk has been written")
        return self._blob


class Writer(Stream):
    async def commit(
        self, details: Details | None = None, *, condition: Condition | None = None, etag: str | None = None
    ) -> Written:
        return await self._install(details or self._details, condition, etag, None)

    async def commit_restored(self, modified_ns: int, *, condition: Condition | None, etag: str | None) -> Written:
        """The file keeps that time, unless the bucket has versions."""
        return await self._install(self._details, condition, etag, modified_ns)

    async def _install(
        self, details: Details, condition: Condition | None, etag: str | None, modified_ns: int | None
    ) -> Written:
        route = self._route
        try:
            body, run = await self.finish(route.session.tuning.inline_bytes)
            etag = etag or (await self.md5()).hex()
            common = 0, self._key, route.session.new_id(), etag, details, body, condition
            call = PutFile(*common, run)
            if modified_ns is not None:
                runs, page_runs = [run] if run else [], route.session.tuning.page_runs
                call = PutRestored(*common, None, self.size, runs, page_runs, modified_ns)
            if run is None:
                return await put_small(route, call)
            if call.details.seal and call.details.seal.key != self.blob.key_name:
                raise refusal(Code.INVALID_ARGUMENT, "a file's key must be named when its writer is made")
            call.details = labelled(call.details, self.blob.key_name)
            return await self.blob.committing(call_with_condition(route, call))
        finally:
            self.close()


class PartWriter(Stream):
    def __init__(
        self, route: Route, key: bytes, upload_id: str, number: int, details: Details, size_hint: int, md5: bool
    ) -> None:
        super().__init__(route, key, details, size_hint, md5)
        self._upload_id = upload_id
        self._number = number

    async def commit(self, attributes: dict[str, bytes] | None = None, *, etag: str | None = None) -> Part:
        try:
            if etag and not PART_ETAG.fullmatch(etag):
                raise refusal(Code.INVALID_ARGUMENT, "a part's ETag is 32 hexadecimal digits")
            _, run = await self.finish(0)
            etag = etag or (await self.md5()).hex()
            part = Part(self._number, self.size, etag, attributes or {}, runs=(run,) if run else ())
            commit = self._route.call(PutPart(0, self._key, self._upload_id, part))
            return await (self.blob.committing(commit) if run else commit)
        finally:
            self.close()
