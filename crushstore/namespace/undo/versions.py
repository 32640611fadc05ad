"""Takes part of a bucket that keeps versions back to what it was at some time."""

from functools import partial

from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.names import encode_key, is_within
from crushstore.namespace.model.records import Head
from crushstore.namespace.routing.listing import list_versions
from crushstore.namespace.routing.route import Route
from crushstore.namespace.undo.restoring import Item, Progress, Restored, are_alike, make_so, open_reader

_PAGE_ROWS = 1000


async def restore_time(route: Route, path: str, time_ns: int, progress: Progress | None) -> Restored:
    await route.refresh()
    if route.info.settings.versioning == "off":
        raise refusal(
            Code.INVALID_BUCKET_STATE,
            f"the bucket {route.info.name} keeps no versions. See: crushstore trash --help, crushstore snapshot --help",
        )
    now: dict[str, Head] = {}
    then: dict[str, Head] = {}
    after: str | None = ""
    after_version = None
    while after is not None:
        page = await list_versions(route, path, "", after, after_version, _PAGE_ROWS)
        for version in page.versions:
            if is_within(version.key, path):
                now.setdefault(version.key, version.head)
                if version.head.modified_ns <= time_ns:
                    then.setdefault(version.key, version.head)
        after, after_version = page.next_after, page.next_after_version
    if not then:
        raise refusal(Code.NO_SUCH_VERSION, f"nothing in {route.info.name}/{path} has a version that old")
    pairs: list[tuple[Item | None, str, Head | None]] = []
    for key, latest in now.items():
        live, wanted = (None if head is None or head.delete_marker else head for head in (latest, then.get(key)))
        if wanted and not (live and are_alike(wanted, live)):
            pairs.append(
                (Item(key, wanted.size, partial(open_reader, route, encode_key(key), wanted.version)), key, live)
            )
        elif live and not wanted:
            pairs.append((None, key, live))
    return await make_so(route, pairs, progress)
