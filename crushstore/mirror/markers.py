"""The mark that says whose mirror a bucket is.

It is one of the bucket's tags, so that the mirror's listing is the source's. Where the store or the key allows no tag,
it is an object.
"""

import contextlib
from base64 import b64decode, b64encode

import msgspec

from crushstore.mirror import layout
from crushstore.mirror.store.protocol import RefusedError, Store, get_bytes, put_bytes
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.bucket_records import TAGS_DOCUMENT, BucketInfo
from crushstore.namespace.tree import head_or_none

TAG = "crushstore-mirror"
OBJECT = f"{layout.OWN}source"


class Marker(msgspec.Struct, frozen=True, array_like=True):
    format: int
    bucket: str
    id: int
    owner: str
    encrypted: bool
    upstream: tuple[int, ...]  # If that bucket is itself a mirror: its source, that one's, and so on.
    complete: bool = False  # The first copy has finished, and no file is left out.
    ended: bool = False  # The mirror was removed.


def marker_of(info: BucketInfo, upstream: tuple[int, ...], *, complete: bool) -> Marker:
    return Marker(
        layout.FORMAT, info.name, info.id, info.owner, info.settings.encryption is not None, upstream, complete
    )


def _decode(text: bytes | str) -> Marker | None:
    try:
        marker = msgspec.msgpack.decode(b64decode(text), type=Marker)
    except msgspec.DecodeError, ValueError:
        return None
    layout.require_known(marker.format)
    return marker


async def read(store: Store) -> Marker | None:
    if marker := _decode(await get_bytes(store, OBJECT) or b""):
        return marker
    with contextlib.suppress(RefusedError):
        return _decode((await store.tags()).get(TAG, ""))
    return None


async def write(store: Store, marker: Marker) -> None:
    text = b64encode(msgspec.msgpack.encode(marker))
    if not await store.head(OBJECT):
        with contextlib.suppress(RefusedError):
            return await store.set_tags(await store.tags() | {TAG: text.decode()})
    await put_bytes(store, OBJECT, text, {"content-type": "text/plain"})


async def upstream_of(bucket: Bucket) -> tuple[int, ...]:
    """The ids of the buckets that are mirrored into this one, directly or through others."""
    marker = _decode(await bucket.get(OBJECT)) if await head_or_none(bucket, OBJECT) else None
    tags = msgspec.json.decode(bucket.info.settings.documents.get(TAGS_DOCUMENT, b"{}"), type=dict[str, str])
    marker = marker or _decode(tags.get(TAG, ""))
    return (marker.id, *marker.upstream) if marker and not marker.ended else ()
