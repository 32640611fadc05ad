"""An open file's writes that are not committed yet: small ones as bytes, the rest as chunks on their way."""

from collections.abc import Callable, Iterable

from crushstore.namespace.data import reader
from crushstore.namespace.data.blobs import Blob
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.content import END, Content
from crushstore.namespace.model.edits import Edit
from crushstore.namespace.model.records import Run
from crushstore.namespace.routing.route import Route

# Past these it is time to flush, so that one flush always fits in a call.
_MOST_EDITS = 4096
_MOST_BYTES = 1 << 20

Piece = tuple[int, bytes | bytearray | memoryview]
_Batch = list[tuple[int, memoryview]]


class Pending:
    """One task at a time may use it. `on_edit` hears of each edit as it is made."""

    def __init__(self, route: Route, on_edit: Callable[[Edit], None]) -> None:
        self.edits: list[Edit] = []
        self.blob: Blob | None = None
        self._route = route
        self._on_edit = on_edit
        self._bytes = 0

    @property
    def large(self) -> bool:
        return len(self.edits) > _MOST_EDITS or self._bytes > _MOST_BYTES

    def clear(self) -> None:
        if self.blob:
            self.blob.close()
        self.blob = None
        self.forget_edits()

    def forget_edits(self) -> None:
        self.edits, self._bytes = [], 0

    async def drain(self) -> None:
        if self.blob:
            await self.blob.drain()

    def add(self, edit: Edit) -> None:
        self.edits.append(edit)
        self._bytes += len(edit.data)
        self._on_edit(edit)

    async def write(self, key: bytes, pieces: Iterable[Piece]) -> None:
        """A chunk takes pieces from one aligned chunk's worth of the file alone. Freeing chunks relies on that."""
        tuning = self._route.session.tuning
        window = tuning.chunk_bytes
        batch: _Batch = []
        for offset, data in pieces:
            view = memoryview(data)
            if not 0 <= offset < END - len(view):
                raise refusal(Code.INVALID_ARGUMENT, f"{len(view)} bytes cannot be written at {offset}")
            if view and offset + len(view) <= tuning.patch_bytes:
                await self._write_chunk(key, batch)
                self.add(Edit(offset, bytes(view)))
                continue
            while view:
                if batch and not batch[-1][0] + len(batch[-1][1]) <= offset < (batch[0][0] // window + 1) * window:
                    await self._write_chunk(key, batch)
                length = min(len(view), window - offset % window)
                batch.append((offset, view[:length]))
                offset, view = offset + length, view[length:]
        await self._write_chunk(key, batch)

    async def _write_chunk(self, key: bytes, batch: _Batch) -> None:
        if not batch:
            return
        blob = self.blob = self.blob or Blob(self._route, key, counts=False)
        start = await blob.add(batch[0][1] if len(batch) == 1 else b"".join(view for _, view in batch))
        for offset, view in batch:
            self.add(Edit(offset, run=Run(offset, len(view), blob.id, start, blob.chunk_bytes)))
            start += len(view)
        batch.clear()

    async def move_to(self, key: bytes) -> None:
        """Only the key that reserved a blob can commit it, so after a rename its chunks are written again."""
        blob, edits = self.blob, self.edits
        if blob is None or blob.key == key:
            return
        self.blob = None
        self.forget_edits()
        try:
            for edit in edits:
                if run := edit.run:
                    data = await reader.read(
                        self._route.session, Content.of_runs(run.end, b"", [run]), run.offset, None
                    )
                    await self._write_chunk(key, [(run.offset, memoryview(data))])
                else:
                    self.add(edit)
        finally:
            blob.close()
        await self.drain()
