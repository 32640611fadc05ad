"""Open files. A reader sees one version to the end, and what a writer wrote appears all at once."""

import errno
import os
from contextlib import aclosing
from typing import Any

from fsspec.asyn import AbstractAsyncStreamedFile, sync
from fsspec.spec import AbstractBufferedFile

from crushstore.filesystem.refusals import AsOsError
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.data.writer import Writer
from crushstore.namespace.model.records import IF_ABSENT, Condition
from crushstore.namespace.tree import head_or_none

BLOCK_BYTES = 4 << 20


class Upload:
    def __init__(self, path: str, writer: Writer, condition: Condition | None) -> None:
        self.writer = writer
        self._path = path
        self._condition = condition

    @classmethod
    async def begin(cls, path: str, bucket: Bucket, key: str, mode: str) -> Upload:
        if mode == "wb":
            return cls(path, bucket.writer(key), None)
        if await head_or_none(bucket, key) is None:
            return cls(path, bucket.writer(key), IF_ABSENT)
        if mode == "xb":
            raise OSError(errno.EEXIST, os.strerror(errno.EEXIST), path)
        old = await bucket.open(key)
        upload = cls(path, bucket.writer(key, old.head.details), Condition(etag=old.head.etag))
        async with aclosing(old.stream()) as pieces:
            async for piece in pieces:
                await upload.writer.write(piece)
        return upload

    async def send(self, data: bytes, commit: bool) -> None:
        with AsOsError(self._path):
            await self.writer.write(data)
            if commit:
                await self.writer.commit(condition=self._condition)

    async def abandon(self) -> None:
        self.writer.close()


class CrushFile(AbstractBufferedFile):  # type: ignore[misc]
    DEFAULT_BLOCK_SIZE = BLOCK_BYTES

    def __init__(self, fs: Any, path: str, mode: str, opened: Any, details: Any, **options: Any) -> None:
        self._reader: Reader = opened
        self._upload: Upload = opened
        self._details = details
        options.pop("size", None)
        super().__init__(fs, path, mode, **options)
        if mode == "ab":
            self.loc = self._upload.writer.size

    def _fetch_range(self, start: int, end: int) -> bytes:
        if self._reader.data is not None:
            return self._reader.data[start:end]
        data: bytes = sync(self.fs.loop, self._reader.read, start, end)
        return data

    def readline(self, size: int | None = -1) -> bytes:
        """fsspec's own copies a whole block for each line."""
        start = self.loc
        line: bytes = self.readuntil(b"\n", 4096)
        if size is not None and 0 <= size < len(line):
            self.loc = start + size
            return line[:size]
        return line

    def _upload_chunk(self, final: bool = False) -> None:
        sync(self.fs.loop, self._upload.send, self.buffer.getvalue(), final and self.autocommit)

    def commit(self) -> None:
        self.close()
        sync(self.fs.loop, self._upload.send, b"", True)

    def discard(self) -> None:
        self.closed = True
        sync(self.fs.loop, self._upload.abandon)

    def __exit__(self, kind: object, *_: object) -> None:
        """Half a file must not replace a whole one."""
        if kind and self.writable():
            self.discard()
        self.close()


class AsyncCrushFile(AbstractAsyncStreamedFile):  # type: ignore[misc]
    DEFAULT_BLOCK_SIZE = BLOCK_BYTES

    def __init__(self, fs: Any, path: str, mode: str, opened: Any, details: Any) -> None:
        self._reader: Reader = opened
        self._upload: Upload = opened
        self._details = details
        super().__init__(fs, path, mode, cache_type="none")

    async def _fetch_range(self, start: int, end: int) -> bytes:
        return await self._reader.read(start, end)

    async def _initiate_upload(self) -> None:
        pass

    async def _upload_chunk(self, final: bool = False) -> None:
        await self._upload.send(self.buffer.getvalue(), final)

    async def __aexit__(self, kind: object, *_: object) -> None:
        if kind and self.writable():
            self.closed = True
            await self._upload.abandon()
        await self.close()

    def __del__(self) -> None:
        """Closing must be awaited."""
