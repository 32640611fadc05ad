"""Makes a write fail that its flush could not store, since shells and many programs ignore what `close` returns."""

import asyncio
from collections.abc import Callable, Collection

from crushstore.errors import FULL, MethodError
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.editing.buffered_file import BufferedFile
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import NULL_VERSION
from crushstore.tasks import ignore
from fuse_mount.nodes import Node

_FRESH_SECONDS = 0.1
_AMPLE_BYTES = 64 << 20  # With less to spare, others could fill it at once, so each file asks for itself.
_PATIENCE_SECONDS = 2  # Then the write is taken, and its flush waits for the cluster.
_UNANSWERED_SECONDS = 10


class Room:
    def __init__(self, bucket: Bucket, opened: Collection[Node], monotonic: Callable[[], float]) -> None:
        self._bucket = bucket
        self._opened = opened
        self._monotonic = monotonic
        self._turn = asyncio.Lock()
        self._fresh_until = float("-inf")
        self._quota_bytes: int | None = None  # When the cluster was last asked.
        self._spare_bytes: int | None = None

    def doubt(self) -> None:
        self._fresh_until = float("-inf")

    def _owed(self, file: BufferedFile, start: int = 0, end: int = 0) -> int:
        """What the file's flush will add to the bucket's usage, if this range is written too."""
        head, size, versioning = file.file.head, max(file.size, end), self._bucket.info.settings.versioning
        growth = max(0, size - head.size)
        if versioning == "off" or (versioning == "suspended" and head.version == NULL_VERSION):
            return growth
        overwritten = file.overwritten_bytes + max(0, min(end, head.size) - start)
        return min(size, growth + overwritten + head.body_bytes) if end or file.dirty else 0

    def take(self, node: Node, start: int, end: int) -> bool:
        """Whether this range may be written without asking."""
        if self._monotonic() >= self._fresh_until or self._quota_bytes != self._bucket.info.settings.quota_bytes:
            return False
        if self._spare_bytes is None or not (node.file and node.links):
            return True
        owed = self._owed(node.file)
        more = self._owed(node.file, start, end) - owed
        if more > self._spare_bytes or (more and not owed and self._spare_bytes < _AMPLE_BYTES):
            return False
        self._spare_bytes -= more
        return True

    async def require(self, node: Node, start: int, end: int) -> None:
        """Raises if there is no room. Write at once afterwards, so that the next to ask counts it."""
        async with self._turn:
            if self.take(node, start, end):
                return
            busy = [other for other in self._opened if other.busy and other is not node]
            try:
                await self._ask(node, start, end)
            except MethodError as error:
                if error.code == FULL or not busy:
                    raise
                # A flush that was under way may have been counted both here and there.
                await asyncio.sleep(_FRESH_SECONDS)
                await self._ask(node, start, end)

    async def _ask(self, node: Node, start: int, end: int) -> None:
        if (file := node.file) is None:
            return
        self.doubt()
        counted = self._opened if self._bucket.info.settings.quota_bytes is not None else ()
        owed = sum(self._owed(other.file) for other in counted if other.file and other.links and other is not node)
        owed += self._owed(file, start, end) if node.links else 0
        asking = asyncio.create_task(file.file.check_room(owed - (file.file.size - file.file.head.size)))
        ignore(asking)
        await asyncio.wait([asking], timeout=_PATIENCE_SECONDS)
        error = asking.exception() if asking.done() else TimeoutError()
        if isinstance(error, MethodError) and error.code in (FULL, Code.QUOTA_EXCEEDED, Code.ACCESS_DENIED):
            raise error
        self._spare_bytes = None if error else asking.result()
        self._quota_bytes = self._bucket.info.settings.quota_bytes
        self._fresh_until = self._monotonic() + (_UNANSWERED_SECONDS if error else _FRESH_SECONDS)
