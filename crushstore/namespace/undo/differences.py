"""What differs between two moments of a bucket. It costs what changed, unless a hard-linked file did."""

from collections.abc import AsyncIterator

from crushstore.namespace.calls.undo import Difference, ListDifferences
from crushstore.namespace.model.names import ROOT_ID, is_within
from crushstore.namespace.model.records import Head
from crushstore.namespace.routing.links import shared_head
from crushstore.namespace.routing.listing import list_files
from crushstore.namespace.routing.route import Route
from crushstore.namespace.routing.session import Table
from crushstore.namespace.undo.restoring import are_alike
from crushstore.tasks import gather_all

_PAGE_ROWS = 1000

type Pair = tuple[str, Head | None, Head | None]


def _number(route: Route) -> int:
    return route.info.viewed.number if route.info.viewed else 0


async def _changed_keys(live: Route, first: int, last: int) -> list[Difference]:
    async def of_shard(table: Table, shard: str) -> list[Difference]:
        call = ListDifferences(0, first, last, None, live.session.tuning.batch_records)
        found: list[Difference] = []
        while True:
            page, call.before = await live.call_shard(table, shard, call)
            found += page
            if call.before is None:
                return found

    pages = await live.retrying(lambda table, _: gather_all(of_shard(table, shard) for shard in table.names))
    return [difference for page in pages for difference in page]


async def _walk(route: Route, prefix: str) -> AsyncIterator[tuple[str, Head]]:
    after: str | None = ""
    while after is not None:
        page = await list_files(route, prefix, "", after, _PAGE_ROWS)
        for file in page.files:
            yield file
        after = page.next_after


async def _side(
    route: Route, heads: dict[bytes, Head], path: str, walked: set[str], linked: set[int]
) -> dict[str, Head]:
    """The heads that may differ, by the paths that they have at this moment."""
    seen = {route.table.places.paths.seen(key).decode(): head for key, head in heads.items()}
    for key, head in seen.items():
        if head.link and is_within(key, path):
            seen[key] = await shared_head(route, head) or head
    for folder in walked:
        if folder.startswith(path) or path.startswith(folder):
            seen |= {key: head async for key, head in _walk(route, max(folder, path, key=len)) if key != folder}
    if linked:
        seen |= {key: head async for key, head in _walk(route, path) if head.links and head.file_id in linked}
    return {key: head for key, head in seen.items() if is_within(key, path)}


async def differences(live: Route, earlier: Route, later: Route, path: str) -> list[Pair]:
    """Each key at or under `path` that differs, in order, with its two heads. `later` may be `live`."""
    changed = await _changed_keys(live, _number(earlier), _number(later))
    named = [each for each in changed if each.key[0]]
    linked = {head.file_id for each in changed if not each.key[0] for head in (each.before, each.after) if head}
    # A large folder is renamed without a change to any key in it.
    walked = {folder.decode() for folder, _ in set(earlier.info.prefixes) ^ set(later.info.prefixes)}
    rest = path, walked, linked - {ROOT_ID}
    before = await _side(earlier, {each.key: each.before for each in named if each.before}, *rest)
    after = await _side(later, {each.key: each.after for each in named if each.after}, *rest)
    pairs = ((key, before.get(key), after.get(key)) for key in sorted(before.keys() | after.keys()))
    return [(key, one, other) for key, one, other in pairs if not (one and other and are_alike(one, other))]
