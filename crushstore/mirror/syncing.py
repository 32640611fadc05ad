"""Makes many keys alike: a batch of the feed, or all that is under a prefix.

A file gets its new name in the mirror before it loses its old one. So it is never in neither place, and its bytes need
not be sent again.
"""

from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping

from crushstore.errors import DAMAGED, MethodError
from crushstore.feed.jobs import Job
from crushstore.mirror import contents
from crushstore.mirror.changes import Changes, Renames, in_waves, reached
from crushstore.mirror.copier import Copier
from crushstore.mirror.state import BENEATH, State
from crushstore.mirror.store.protocol import RefusedError, Store
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.feed import Entry
from crushstore.tasks import for_each

type Keys = Mapping[str, bool | None]  # With whether the mirror may have each, if that is known.

TRANSFERS = 64
PAGE_KEYS = 2000
MOST_LEFT_OUT = 100
_MOST_RENAMES_AHEAD = 100_000
_UNREADABLE = (DAMAGED, Code.MISSING_CHUNK, Code.MISSING_SHARD)


class Syncer:
    """One call at a time, so that no key is worked on twice at once."""

    def __init__(self, job: Job, store: Store, state: State, keep_deleted: bool) -> None:
        self.copier = Copier(job.bucket, store)
        self.is_redoing = False  # Whoever worked before may have left requests for these keys on their way.
        self._job = job
        self._store = store
        self._state = state
        self._keep_deleted = keep_deleted
        self._renames = Renames()  # In the batch.
        self._ahead, self._read_to = Renames(), job.cursor  # After it.

    async def apply(self, entries: list[Entry]) -> None:
        changes = Changes(entries)
        self._renames = changes.renames
        if self._job.cursor.has_reached(self._read_to):
            self._ahead, self._read_to = Renames(), self._job.cursor

        async def add_names(file_id: int) -> None:
            changes.keys |= dict.fromkeys(await self.copier.names_of(file_id))

        await for_each(changes.lost_names, lambda name: self._on(name[1], self.copier.check_name(*name)), TRANSFERS)
        await for_each(changes.linked, add_names, TRANSFERS)
        self._suspect([*changes.keys, *(folder + BENEATH for folder in changes.folders)])
        missing = await self._copy({key: None for key in changes.keys if not changes.is_in_moved_folder(key)})
        for wave in in_waves(changes.folders, changes.renames.forward.after):
            for folder in wave:
                async for _ in self.walk(folder):
                    pass
        await self._delete(missing)

    async def walk(self, prefix: str, after: str = "", *, only_strays: bool = False) -> AsyncIterator[str]:
        """Make all under a prefix alike. Yields the last key of each page that is done."""
        page: dict[str, bool] = {}
        async for key, is_ours, is_there in contents.all_keys(self._job.bucket, self._store, prefix, after):
            if not (only_strays and is_ours):
                page[key] = is_there
            if len(page) == PAGE_KEYS:
                self._suspect(page)
                await self.sync(page)
                yield key
                page = {}
        page |= {key: True async for key in contents.odd_keys(self._store, prefix)}
        self._suspect(page)
        await self.sync(page)

    async def sync(self, keys: Keys) -> None:
        await self._delete(await self._copy(keys))

    async def _copy(self, keys: Keys) -> list[str]:
        """Returns those that the bucket does not have."""
        missing, state, renames = [], self._state, self._renames

        async def copy(key: str) -> None:
            if not await self.copier.copy(key, reached(key, renames.backward, self._ahead.backward), keys[key]):
                missing.append(key)
            elif not state.witness:
                state.witness = key

        for wave in in_waves(keys, renames.forward.after) if renames.forward else [list(keys)]:
            await for_each(wave, lambda key: self._on(key, copy(key)), TRANSFERS)
        return missing

    async def _delete(self, keys: list[str]) -> None:
        await self._follow(keys)
        if not self._keep_deleted:
            if self._state.witness in keys:
                self._state.witness = ""
            await for_each(keys, lambda key: self._on(key, self.copier.delete(key)), TRANSFERS)

    async def _follow(self, missing: list[str]) -> None:
        """Copy the files that had these names to the ones that they have been given since the batch was read."""
        is_first = True
        while missing and (await self._read_ahead() or is_first):
            names = (name for key in missing for name in (key, *reached(key, self._renames.forward)))
            ends = dict.fromkeys(end for name in names for end in reached(name, self._ahead.forward))
            missing, is_first = await self._copy(ends), False

    async def _read_ahead(self) -> bool:
        """Whether there were further renames."""
        found, more = False, True
        while more and len(self._ahead.forward) < _MOST_RENAMES_AHEAD:
            entries, self._read_to, more = await self._job.feed.read(self._read_to)
            for entry in entries:
                self._ahead.add(entry)
                found |= bool(entry.other)
        return found

    async def _on(self, key: str, step: Awaitable[object]) -> None:
        """Work on one key, whose own trouble does not hold up the others."""
        left_out, unanswered = self._state.left_out, self._store.unanswered
        is_settled = False
        try:
            await step
            left_out.pop(key, None)
            is_settled = True
        except (RefusedError, MethodError) as error:
            is_own = error.is_about_the_file if isinstance(error, RefusedError) else error.code in _UNREADABLE
            is_settled = True
            if not is_own or (key not in left_out and len(left_out) >= MOST_LEFT_OUT):
                raise
            left_out[key] = str(error)[:300]
        finally:
            if not is_settled or unanswered != self._store.unanswered:
                self._state.doubt([key], self._now_ns())

    def _suspect(self, keys: Iterable[str]) -> None:
        if self.is_redoing:
            self._state.doubt(list(keys), self._now_ns(), on_suspicion=True)

    def _now_ns(self) -> int:
        return self._job.bucket.client.environment.time_ns()
