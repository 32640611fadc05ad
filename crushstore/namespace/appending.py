"""Adds bytes to the end of a file, in place."""

import asyncio
from contextlib import suppress
from typing import Self

from crushstore.errors import CrushstoreError, MethodError
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.editing.open_file import OpenFile
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.records import IF_ABSENT, Lock

_LEASE = Lock(owner=0, exclusive=True)
_STEP_BYTES = 4 << 20  # Writes end on multiples of this, so that they fill whole chunks.
_POLL_SECONDS = 0.02


class Append:
    """Nothing shows until `commit`. A lock on the file keeps two appends from writing to the same offset.

    The lock is taken as late as can be, and waited for up to `wait_seconds`. Without `file`, a missing key is made.
    """

    def __init__(self, bucket: Bucket, key: str, file: OpenFile | None = None, *, wait_seconds: float = 0) -> None:
        self._bucket = bucket
        self._key = key
        self._file = file
        self._wait_seconds = wait_seconds
        self._buffer = bytearray()
        self._locked = False
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _open(self) -> OpenFile:
        try:
            return await self._bucket.open_file(self._key)
        except MethodError as error:
            if error.code != Code.NO_SUCH_KEY:
                raise
        try:
            await self._bucket.put(self._key, b"", condition=IF_ABSENT)
        except MethodError as error:
            if error.code != Code.PRECONDITION_FAILED:
                raise
        return await self._bucket.open_file(self._key)

    async def lock(self) -> OpenFile:
        """Raises `LOCKED` if another writer keeps the file."""
        if self._closed:
            raise CrushstoreError("this append is closed: it was committed or abandoned, or a write failed")
        file = self._file = self._file or await self._open()
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._wait_seconds
        while not self._locked and await file.lock(_LEASE):
            if loop.time() >= deadline:
                raise refusal(Code.LOCKED, f"{self._bucket.name}/{self._key} is locked by another writer")
            await asyncio.sleep(_POLL_SECONDS)
        self._locked = True
        return file

    async def write(self, data: bytes | bytearray | memoryview) -> None:
        self._buffer += data
        try:
            while len(self._buffer) >= _STEP_BYTES:
                file = await self.lock()
                room = _STEP_BYTES - file.size % _STEP_BYTES
                await file.check_room(room)
                await file.write([(file.size, bytes(memoryview(self._buffer)[:room]))])
                del self._buffer[:room]
        except BaseException:
            await self.close()
            raise

    async def commit(self) -> None:
        async with self:
            file = await self.lock()
            await file.write([(file.size, bytes(self._buffer))])
            await file.flush()

    async def close(self) -> None:
        """Abandon whatever was not committed."""
        file, self._file, self._closed, self._buffer = self._file, None, True, bytearray()
        if file is None:
            return
        file.discard()
        try:
            # An error after the flush would make the caller append again. The lock runs out by itself.
            with suppress(CrushstoreError):
                await file.unlock(_LEASE)
        finally:
            file.close()
