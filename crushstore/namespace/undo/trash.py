"""What was deleted or replaced under a bucket's name: in it, and in removed buckets that had its name and owner."""

import builtins
from functools import partial

from msgspec.structs import replace

from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.names import encode_key, is_within
from crushstore.namespace.model.records import Head
from crushstore.namespace.model.trash import Erased, TrashRow
from crushstore.namespace.moves.buckets import configure_bucket
from crushstore.namespace.routing.route import Route
from crushstore.namespace.routing.session import Table
from crushstore.namespace.undo.bins import Bin, Search, erase, removed_buckets
from crushstore.namespace.undo.restoring import AT_ONCE, Item, Progress, Restored, Restorer, head_of
from crushstore.placement.features import Feature, require_feature
from crushstore.tasks import for_each

MAX_KEEP_SECONDS = 3650 * 86400


def _is_back(history: list[TrashRow], live: Head, keeps_time: bool) -> bool:
    """Whether an earlier restore, which may not have finished, has put this file here. `history` is newest first."""
    suspects = history if history[0].action == "restore" else [history[0], *(row for row in history if row.restored)]
    return any(
        (row.etag, row.size) == (live.etag, live.size) and (row.modified_ns == live.modified_ns or not keeps_time)
        for row in suspects
    )


class Trash:
    """A `path` is a file, a folder, or empty for the whole bucket."""

    def __init__(self, route: Route, *, is_removed: bool = False, confined: bool = False) -> None:
        """`confined` is for a caller with a right to the path alone. It leaves out the folders above that, earlier
        buckets of this name, and names of a hard-linked file that lives on.
        """
        self._confined = confined
        self._route = route
        self.is_removed = is_removed

    async def _bins(self) -> builtins.list[Bin]:
        route, session = self._route, self._route.session
        route.require_writable()
        require_feature(route.client.map.features, Feature.UNDO, "the trash")
        if self._confined and not self.is_removed:
            return [Bin(route)]
        removed = [
            each for each in await removed_buckets(session, route.info.name) if each.info.owner == route.info.owner
        ]
        bins = [Bin(Route(session, Table(each.info)), each) for each in removed]
        return bins if self.is_removed else [*bins, Bin(route)]

    def _since_ns(self, since_seconds: float | None) -> int:
        return 0 if since_seconds is None else self._route.client.environment.time_ns() - int(since_seconds * 1e9)

    async def list(self, path: str = "", *, since_seconds: float | None = None) -> builtins.list[TrashRow]:
        """Newest first. Without `since_seconds` it searches the whole trash."""
        rows = await Search(await self._bins(), live_links=not self._confined).rows(path, self._since_ns(since_seconds))
        return [row for row in rows if not row.restored and is_within(row.key, path)]

    async def empty(self, path: str = "") -> Erased:
        """Erase for good, except what a snapshot still holds."""
        return await erase(await self._bins(), path)

    async def keep(self, seconds: int) -> None:
        """Set how long the trash keeps a file, also those that it has. 0 turns it off."""
        require_feature(self._route.client.map.features, Feature.UNDO, "the trash")
        if not 0 <= seconds <= MAX_KEEP_SECONDS:
            raise refusal(Code.INVALID_ARGUMENT, f"the trash keeps a file for at most {MAX_KEEP_SECONDS // 86400} days")
        await configure_bucket(self._route, lambda settings: replace(settings, trash_seconds=seconds))

    async def restore(
        self,
        path: str = "",
        *,
        since_seconds: float | None = None,
        row_id: str | None = None,
        to: str | None = None,
        into: Route | None = None,
        replace: bool = False,
        progress: Progress | None = None,
    ) -> Restored:
        """Put back the last that each key at or under `path` had, or only the row `row_id`.

        It goes to the path `to` and the bucket `into`, if given. A live file stays, unless `replace` trashes it.
        """
        target, search = into or self._route, Search(await self._bins(), live_links=not self._confined)
        await target.refresh()
        rows = await search.rows(path, self._since_ns(since_seconds))
        if self._route.info.settings.versioning != "off":
            # Versions are deleted in any order.
            rows.sort(key=lambda row: -row.modified_ns)
        histories: dict[str, builtins.list[TrashRow]] = {}
        for row in rows:
            is_above = not is_within(row.key, path)
            # A file that is asked for by name may go back and forth. A folder's restore has to be repeatable.
            is_spent = row.restored and row.key == path and not path.endswith("/")
            if not is_spent and (to is None and not self._confined if is_above else row_id in (None, row.id)):
                histories.setdefault(row.key, []).append(row)
        if not any(is_within(key, path) for key in histories) and (path or row_id or since_seconds is not None):
            what = f"{self._route.info.name}/{path}".removesuffix("/")
            raise refusal(Code.NO_SUCH_KEY, f"the trash has nothing like that from {what}. See: crushstore trash list")
        items, in_the_way, added_bytes = [], [], 0

        async def plan(history: builtins.list[TrashRow]) -> None:
            nonlocal added_bytes
            if (row := next((row for row in history if not row.restored), None)) is None:
                return
            key = row.key if to is None else _moved(row.key, path, to)
            live = await head_of(target, encode_key(key)) if key else None
            mark = partial(search.bin_of(row).mark_restored, row)
            if not key or (live and key.endswith("/") and not (replace and is_within(row.key, path))):
                return
            if live and _is_back(history, live, target.info.settings.versioning == "off"):
                if row is history[0] and row.action != "restore":
                    await mark()
            elif live and not replace:
                in_the_way.append(key)
            else:
                items.append(Item(key, row.size, search.opener(row), row.file_id if row.is_link else 0, mark))
                added_bytes += row.size - (live.size if live and target.info.settings.versioning != "enabled" else 0)

        await for_each(histories.values(), plan, AT_ONCE)
        restored = await Restorer(target, replace=replace, progress=progress, confined=self._confined).run(
            items, [], added_bytes
        )
        restored.in_the_way = sorted([*in_the_way, *restored.in_the_way])
        return restored


def _moved(key: str, path: str, to: str) -> str:
    """A file goes into `to` if that is a folder. A folder takes its name."""
    if key == path and not key.endswith("/"):
        return to + key.rpartition("/")[2] if to[-1:] in ("", "/") else to
    inside = key[len(path) :] if path[-1:] in ("", "/") else key[len(path) + 1 :]
    return (to if to[-1:] in ("", "/") else f"{to}/") + inside
