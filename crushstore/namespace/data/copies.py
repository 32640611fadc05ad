"""Copies that move no bytes: each adds a claim of its own to its original's chunks."""

import itertools
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing

from msgspec.structs import replace

from crushstore.errors import MethodError
from crushstore.namespace.calls.claims import AddClaim, PutCopy, PutRestored, ReserveClaims
from crushstore.namespace.data.blobs import Blob
from crushstore.namespace.data.puts import seal_and_put
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.data.sealing import labelled
from crushstore.namespace.model.bucket_records import key_name_for
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.file.content import END, Content, by_window, clip, joined
from crushstore.namespace.model.file.edits import Edit
from crushstore.namespace.model.garbage import unreferenced
from crushstore.namespace.model.objects import chunk_name
from crushstore.namespace.model.records import RESERVATION_BYTES, Condition, Details, Run, Seal, Written
from crushstore.namespace.routing.holds import blob_hold
from crushstore.namespace.routing.route import Route
from crushstore.placement.features import Feature
from crushstore.tasks import gather_all

_PARALLEL_CLAIMS = 1024
_ATTEMPTS = 3
_MOST_RUNS = 1 << 16  # Their reservation is one record.


def can_share(route: Route, reader: Reader) -> bool:
    return Feature.UNDO in route.client.map.features and len(reader.content.runs) <= _MOST_RUNS


def has_key(reader: Reader, key_name: str | None) -> bool:
    """Whether the file's chunks are sealed as a copy's must be."""
    return reader.head.details.seal == (None if key_name is None else Seal(key_name))


def runs_between(content: Content, start: int, end: int, offset: int) -> list[Run]:
    """The runs of a range, moved so that it starts at `offset`."""
    runs = (clip(run, start, end) for run in content.runs.touching(start, end))
    return [replace(run, offset=run.offset - start + offset) for run in runs]


class Claims:
    """Reserved and held as a blob is, so they are garbage unless a commit under `key` names them before `close`."""

    def __init__(self, route: Route, key: bytes) -> None:
        self._route = route
        self._key = key
        self._id = route.client.environment.random.randbytes(RESERVATION_BYTES)
        self._hold = route.session.holds.take(blob_hold(self._id))

    def close(self) -> None:
        self._hold.release()

    def _renamed(self, runs: Sequence[Run]) -> list[Run]:
        """A file may name one chunk twice, far apart. Freeing chunks relies on those having different claims."""
        numbers = {claim: number for number, claim in enumerate(dict.fromkeys(run.claim for run in runs))}
        claims = {claim: self._id + (number.to_bytes(3) if number else b"") for claim, number in numbers.items()}
        return [replace(run, claim=claims[run.claim], born=0) for run in runs]

    async def add(self, runs: Sequence[Run]) -> list[Run]:
        """Claim the chunks of runs that the caller holds, and return the runs to commit. It is called once."""
        client, runs = self._route.client, self._renamed(runs)
        ranges = unreferenced(runs, [])
        claims = ((chunk_name(part.blob, at), part.claim) for part in ranges for at in range(part.first, part.end))
        reserved_at, delay = None, max(1, client.map.settings.garbage_delay_seconds)
        for batch in itertools.batched(claims, _PARALLEL_CLAIMS, strict=False):
            now = client.environment.monotonic()
            if reserved_at is None or now > reserved_at + delay / 2:
                await self._route.call(ReserveClaims(0, self._key, self._id, ranges, reserved_at is not None))
                reserved_at = now
            await gather_all(client.call(chunk, AddClaim(claim)) for chunk, claim in batch)
        return runs


async def share[Result](
    route: Route, key: bytes, runs: Sequence[Run], commit: Callable[[list[Run]], Awaitable[Result]]
) -> Result:
    """Claim runs and commit them. That costs so little that a reservation which has lapsed is simply made again."""
    attempts = 0
    while True:
        claims, attempts = Claims(route, key), attempts + 1
        try:
            return await commit(await claims.add(runs))
        except MethodError as error:
            if error.code != Code.UPLOAD_EXPIRED or attempts == _ATTEMPTS:
                raise
        finally:
            claims.close()


async def put_copy(
    route: Route, reader: Reader, key: bytes, details: Details, condition: Condition | None, *, restores: bool = False
) -> Written:
    """The copy has its original's ETag and holes. One that `restores` a file keeps its time too.

    It shares the chunks, unless it needs another key or none.
    """
    head, content, session = reader.head, reader.content, route.session

    def commit(runs: list[Run]) -> Awaitable[Written]:
        call = (PutRestored if restores else PutCopy)(
            0, key, session.new_id(), head.etag, details, memoryview(content.body), condition
        )
        call.size, call.runs, call.page_runs = head.size, runs, session.tuning.page_runs
        call.modified_ns = head.modified_ns if restores else 0
        return seal_and_put(route, call, key_name)

    key_name = key_name_for(details, route.info.settings)
    while True:
        try:
            if has_key(reader, key_name):
                return await share(route, key, content.runs.touching(0, END), commit)
            with closing(Blob(route, key, details=labelled(details, key_name), one_run=False)) as blob:
                return await blob.committing(commit(await _rewrite(reader, blob)))
        except MethodError as error:
            if error.code != Code.MUST_SEAL:
                raise
            key_name = error.detail.decode()


async def _rewrite(reader: Reader, blob: Blob) -> list[Run]:
    """Write anew what the file has in chunks. As in any file, a chunk takes bytes from one window alone."""
    runs, spans = [], joined((run.offset, run.end) for run in reader.content.runs.touching(0, END))
    for group in by_window(spans, blob.chunk_bytes):
        first = group[0][0]
        data = memoryview(await reader.read(first, group[-1][1]))
        parts = [data[low - first : high - first] for low, high in group]
        start = await blob.add(parts[0] if len(parts) == 1 else b"".join(parts))
        for low, high in group:
            runs.append(blob.run(low, high - low, start))
            start += high - low
    await blob.drain()
    merged = Content.of_runs(0, b"", ())
    merged.apply(Edit(run.offset, run=run) for run in runs)
    return merged.runs.touching(0, END)
