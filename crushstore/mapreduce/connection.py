"""A connection to the cluster for blocking code. Its event loop has a thread, so reads and writes run ahead."""

import asyncio
import threading
from collections import deque
from collections.abc import Coroutine, Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import uvloop

from crushstore import folder
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.data.reader import Reader

WRITE_BYTES = 1 << 20


class Connection:
    def __init__(self, directory: Path | str | None) -> None:
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="crushstore", daemon=True)
        self._thread.start()
        try:
            self.namespace = self.run(self._connect(directory))
        except BaseException:
            self._stop()
            raise
        self.host = self.namespace.client.environment.host

    @staticmethod
    async def _connect(directory: Path | str | None) -> Namespace:
        return Namespace(await folder.connect(directory))

    def close(self) -> None:
        self.run(self.namespace.close())
        self._stop()

    def _stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def start[T](self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def run[T](self, work: Coroutine[Any, Any, T]) -> T:
        return self.start(work).result()

    def ahead[T](self, works: Iterable[Coroutine[Any, Any, T]], depth: int = 1) -> Iterator[T]:
        """The results in order, with the next `depth` already under way."""
        running: deque[Future[T]] = deque()
        for work in works:
            running.append(self.start(work))
            if len(running) > depth:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def read(self, reader: Reader, start: int, end: int, step_bytes: int) -> Iterator[bytes]:
        return self.ahead(reader.read(at, min(end, at + step_bytes)) for at in range(start, end, step_bytes))

    def write(self, bucket: Bucket, key: str, blocks: Iterable[bytes], *, etag: str | None = None) -> int:
        """Store a file, and return its size. Giving an ETag saves computing one."""
        writer = bucket.writer(key, md5=etag is None)
        try:
            for block in joined(blocks, WRITE_BYTES):
                self.run(writer.write(block))
            self.run(writer.commit(etag=etag))
        finally:
            self._loop.call_soon_threadsafe(writer.close)
        return writer.size


def joined(blocks: Iterable[bytes], least_bytes: int) -> Iterator[bytes]:
    """The same bytes in fewer blocks."""
    waiting: list[bytes] = []
    size = 0
    for block in blocks:
        waiting.append(block)
        size += len(block)
        if size >= least_bytes:
            yield b"".join(waiting)
            waiting, size = [], 0
    if size:
        yield b"".join(waiting)
