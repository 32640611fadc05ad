"""Open files. A reader sees one version to the end, and what a writer wrote appears all at once."""

import errno
import inspect
import io
import opcode
import os
import sys
from typing import Any

from fsspec.asyn import AbstractAsyncStreamedFile, sync
from fsspec.spec import AbstractBufferedFile

from crushstore.filesystem.refusals import AsOsError
from crushstore.namespace.appending import Append
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.data.writer import Writer
from crushstore.namespace.model.records import IF_ABSENT, Condition
from crushstore.namespace.tree import head_or_none

BLOCK_BYTES = 4 << 20
APPEND_WAIT_SECONDS = 60


class Upload:
    def __init__(self, path: str, sink: Writer | Append, condition: Condition | None = None, start: int = 0) -> None:
        self.start = start
        self._path = path
        self._sink = sink
        self._condition = condition

    async def send(self, data: bytes, commit: bool) -> None:
        with AsOsError(self._path):
            await self._sink.write(data)
            if commit:
                sink = self._sink
                await (sink.commit() if isinstance(sink, Append) else sink.commit(condition=self._condition))

    async def abandon(self) -> None:
        await self._sink.__aexit__()


async def begin_upload(path: str, bucket: Bucket, key: str, mode: str) -> Upload:
    if mode == "wb":
        return Upload(path, bucket.writer(key))
    exists = await head_or_none(bucket, key)
    if mode == "ab":
        file = await bucket.open_file(key) if exists else None
        return Upload(path, Append(bucket, key, file, wait_seconds=APPEND_WAIT_SECONDS), start=file.size if file else 0)
    if exists:
        raise OSError(errno.EEXIST, os.strerror(errno.EEXIST), path)
    return Upload(path, bucket.writer(key), IF_ABSENT)


def _is_leaving_with_block() -> bool:
    """Whether this thread is in the `__exit__` of a `with` block that raised.

    Text wrappers, `fsspec.open` and pandas turn that into a plain `close`. An exception in flight does not tell, since
    an `except` clause may close a file that it means to keep.
    """
    frame = inspect.currentframe()
    while frame and opcode.opname[frame.f_code.co_code[frame.f_lasti]] != "WITH_EXCEPT_START":
        frame = frame.f_back
    return frame is not None


class CrushFile(AbstractBufferedFile):  # type: ignore[misc]
    DEFAULT_BLOCK_SIZE = BLOCK_BYTES

    def __init__(self, fs: Any, path: str, mode: str, opened: Any, details: Any, **options: Any) -> None:
        self._reader: Reader = opened
        self._upload: Upload = opened
        self._details = details
        self._discarded = False
        self._earlier_error = sys.exception()
        options.pop("size", None)
        super().__init__(fs, path, mode, **options)
        if mode == "ab":
            self.loc = self._upload.start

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
        if not self._discarded:
            sync(self.fs.loop, self._upload.send, b"", True)

    def discard(self) -> None:
        self.closed = self._discarded = True
        sync(self.fs.loop, self._upload.abandon)

    def close(self) -> None:
        """Half a file must not replace a whole one."""
        if self.writable() and sys.exception() not in (None, self._earlier_error) and _is_leaving_with_block():
            self.discard()
        super().close()


class Packed(io.BufferedIOBase):
    """Closes the file with its compressor. fsspec leaves that to the collector, where a failure goes unheard."""

    def __init__(self, packer: Any, file: CrushFile) -> None:
        self._packer = packer
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._packer.write(data)
        return memoryview(data).nbytes

    def tell(self) -> int:
        return int(self._packer.tell())

    def close(self) -> None:
        if not self.closed:
            super().close()
            with self._file:
                self._packer.close()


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
