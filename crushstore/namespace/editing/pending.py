"""An open file's bytes, with the writes that are not committed yet: small ones as bytes, the rest as chunks."""

from collections.abc import Iterable

from crushstore.namespace.data import reader
from crushstore.namespace.data.blobs import Blob
from crushstore.namespace.editing.shelf import Item, shelf_of
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.file.content import END, Content, chunk_pieces, clip, joined
from crushstore.namespace.model.file.edits import Edit
from crushstore.namespace.model.records import Found, Run
from crushstore.namespace.routing.route import Route

# Past these it is time to flush, so that one flush always fits in a call.
_MOST_EDITS = 4096
_MOST_BYTES = 1 << 20
_SLACK_CHUNKS = 8  # What a file with no name may waste at any size.

Piece = tuple[int, bytes | bytearray | memoryview]
Chunk = tuple[bytes, int]  # A blob and an index.
_Batch = list[tuple[int, memoryview]]


class Pending:
    """One task at a time may use it. Use `content` and `edits` at once: another file may then push them out."""

    def __init__(self, route: Route, found: Found) -> None:
        self.head = found.head  # As last flushed or refreshed.
        self.blob: Blob | None = None
        self.count = 0  # Of the edits.
        self.chunk_sizes: dict[Chunk, int] = {}  # Of those that the edits name.
        self.cut: list[Run] = []  # What the edits took from chunks that may live on.
        self._route = route
        self._next_count_bytes = _SLACK_CHUNKS * route.session.tuning.chunk_bytes
        self._shelf = shelf_of(route.session)
        self._item = self._shelf.use(Item(Content.of(found)))

    @property
    def size(self) -> int:
        return self._item.content.size

    @property
    def content(self) -> Content:
        return self._shelf.use(self._item).content

    @property
    def edits(self) -> list[Edit]:
        return self._shelf.use(self._item).edits

    @property
    def large(self) -> bool:
        return self.count > _MOST_EDITS or self._item.inline_bytes > _MOST_BYTES

    def rebase(self, found: Found) -> None:
        """Lay the edits over other bytes."""
        edits = self.edits
        self._item.content = Content.of(found)
        self._item.content.apply(edits)
        self._shelf.use(self._item)

    def close(self) -> None:
        self.clear()
        self._shelf.forget(self._item)

    def clear(self) -> None:
        if self.blob:
            self.blob.close()
        self.blob = None
        self.forget_edits()

    def forget_edits(self) -> None:
        if self.count:
            item = self._shelf.use(self._item)
            item.edits, item.inline_bytes = [], 0
        self.count, self.chunk_sizes, self.cut = 0, {}, []

    async def drain(self) -> None:
        if self.blob:
            await self.blob.drain()

    def add(self, edit: Edit) -> None:
        item = self._shelf.use(self._item)
        start, end = edit.offset, min(self.size, edit.end)
        if start < end:
            reach = self._route.session.tuning.chunk_bytes
            for low, high in joined([(start, min(end, start + reach)), (max(start, end - reach), end)]):
                self.cut += [clip(run, low, high) for run in item.content.runs.touching(low, high)]
        item.content.apply([edit])
        self._note(item, edit)
        self._shelf.use(item)

    def _note(self, item: Item, edit: Edit) -> None:
        item.edits.append(edit)
        item.inline_bytes += len(edit.data)
        self.count += 1

    async def write(self, key: bytes, pieces: Iterable[Piece], *, inline: bool = True) -> None:
        """A chunk takes pieces from one aligned chunk's worth of the file alone. Freeing chunks relies on that."""
        tuning = self._route.session.tuning
        window = tuning.chunk_bytes
        batch: _Batch = []
        for offset, data in pieces:
            view = memoryview(data)
            if not 0 <= offset < END - len(view):
                raise refusal(Code.INVALID_ARGUMENT, f"{len(view)} bytes cannot be written at {offset}")
            if inline and view and offset + len(view) <= tuning.patch_bytes and self.content.suits_body(offset):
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
        blob = self.blob = self.blob or Blob(
            self._route, key, counts=False, edits=self.head, details=self.head.details, one_run=False
        )
        data = batch[0][1] if len(batch) == 1 else b"".join(view for _, view in batch)
        start = await blob.add(data)
        self.chunk_sizes[blob.id, blob.count - 1] = len(data)
        for offset, view in batch:
            self.add(Edit(offset, run=blob.run(offset, len(view), start)))
            start += len(view)
        batch.clear()

    async def settle(self) -> None:
        """For a file that no flush will come to: forget the edits, and leave a blob that is mostly overwritten."""
        self.forget_edits()
        if (blob := self.blob) and blob.size > self._next_count_bytes:
            live = sum(run.length for run in self.content.runs.touching(0, END) if run.blob == blob.id)
            if blob.size > 2 * live:
                self.restate()
                await self.write_again(blob.key)
                self.forget_edits()
            slack = _SLACK_CHUNKS * blob.chunk_bytes
            self._next_count_bytes = (self.blob.size if self.blob else 0) * 3 // 2 + slack

    def restate(self) -> None:
        """Make the edits say all that the content is, as if it had been written to an empty file."""
        self.forget_edits()
        item = self._shelf.use(self._item)
        content = item.content
        if content.body:
            self._note(item, Edit(0, content.body))
        for run in content.runs.touching(0, END):
            self._note(item, Edit(run.offset, run=run))
        self._note(item, Edit(content.size))

    async def write_again(self, key: bytes) -> None:
        """Move the edits' chunks to a new blob. Only the key that reserved a blob can commit it."""
        blob, edits = self.blob, self.edits
        if blob is None:
            return
        self.blob = None
        self.forget_edits()
        try:
            await blob.drain()
            for edit in edits:
                if (run := edit.run) and run.blob == blob.id:
                    source = Content.of_runs(run.end, b"", [run])
                    for offset, _, _, length in chunk_pieces(run):
                        data = await reader.read(self._route.session, source, offset, offset + length)
                        await self.write(key, [(offset, data)], inline=False)
                else:
                    self.add(edit)
        finally:
            blob.close()
        await self.drain()
