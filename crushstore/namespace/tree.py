"""A bucket's keys seen as files in folders. A folder is a `name/` key, or is implied by the keys under it."""

from collections.abc import AsyncIterator

from crushstore.errors import MethodError
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import Head


def prefix_of(key: str) -> str:
    return f"{key}/" if key else ""


async def head_or_none(bucket: Bucket, key: str) -> Head | None:
    try:
        return await bucket.head(key) if key else None
    except MethodError as error:
        if error.code != Code.NO_SUCH_KEY:
            raise
        return None


async def is_folder(bucket: Bucket, key: str) -> bool:
    return not key or bool((await bucket.list(f"{key}/", limit=1)).files)


async def entries(bucket: Bucket, prefix: str) -> AsyncIterator[tuple[str, Head | None]]:
    """The keys that begin with `prefix` and lie in the same folder, in order. A folder inside it has no head."""
    after: str | None = ""
    while after is not None:
        page = await bucket.list(prefix, delimiter="/", after=after)
        rows: list[tuple[str, Head | None]] = [*page.files, *((name, None) for name in page.prefixes)]
        for row in sorted(rows, key=lambda row: row[0]):
            yield row
        after = page.next_after


async def children(bucket: Bucket, key: str) -> AsyncIterator[tuple[str, Head | None]]:
    """The names in a folder, in the order of their keys. A folder has no head.

    The folder's own key comes as the empty name.
    """
    prefix = prefix_of(key)
    async for name, head in entries(bucket, prefix):
        yield name[len(prefix) :].removesuffix("/"), head


async def pages(bucket: Bucket, prefix: str) -> AsyncIterator[list[tuple[str, Head]]]:
    after: str | None = ""
    while after is not None:
        page = await bucket.list(prefix, after=after)
        if page.files:
            yield page.files
        after = page.next_after
