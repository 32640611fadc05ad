"""Reading what a mirror holds."""

from collections.abc import AsyncGenerator, AsyncIterator

from crushstore.mirror import layout
from crushstore.mirror.layout import Label
from crushstore.mirror.store.protocol import Store, Stored, get_bytes
from crushstore.namespace.bucket import Bucket


async def read_label(store: Store, stored: Stored) -> Label | None:
    """None if the object has none, or is not what its label says."""
    elsewhere = layout.label_key(stored.key, stored.headers)
    data = await get_bytes(store, elsewhere) if elsewhere else layout.inline_label(stored.headers)
    label = layout.decode_label(data or b"")
    return label if label and stored.size == (label.size or len(label.link_target)) else None


async def odd_keys(store: Store, prefix: str) -> AsyncGenerator[str]:
    """The keys that begin with `prefix`, of the files that lie under other ones."""
    async for listed in store.walk(layout.FILES):
        stored = await store.head(listed.key)
        label = stored and await read_label(store, stored)
        if label and label.key is not None and label.key.startswith(prefix):
            yield label.key


async def all_keys(bucket: Bucket, store: Store, prefix: str, after: str) -> AsyncGenerator[tuple[str, bool, bool]]:
    """Each key that either side lists, in order, with whether the bucket does and whether the store may have it."""
    ours, theirs = _our_keys(bucket, prefix, after), _their_keys(store, prefix, after)
    here, there = await anext(ours, None), await anext(theirs, None)
    while key := min(filter(None, (here, there)), default=None):
        yield key, key == here, key == there or layout.object_key(key) != key
        if key == here:
            here = await anext(ours, None)
        if key == there:
            there = await anext(theirs, None)


async def _our_keys(bucket: Bucket, prefix: str, after: str | None) -> AsyncIterator[str]:
    while after is not None:
        page = await bucket.list_briefly(prefix, after=after)
        for key, _ in page.files:
            yield key
        after = page.next_after


async def _their_keys(store: Store, prefix: str, after: str) -> AsyncIterator[str]:
    if len(prefix.encode()) <= layout.MAX_KEY_BYTES:
        async for listed in store.walk(prefix, after.encode()[: layout.MAX_KEY_BYTES].decode(errors="ignore")):
            if listed.key > after and layout.object_key(listed.key) == listed.key:
                yield listed.key
