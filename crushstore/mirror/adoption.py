"""Whether a bucket may take a target as its mirror, which it will then overwrite and delete from."""

from contextlib import aclosing

from msgspec.structs import replace

from crushstore.errors import MethodError
from crushstore.mirror import contents, layout, markers
from crushstore.mirror.copier import require_encryption
from crushstore.mirror.store.protocol import Listed, Store
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.bucket_records import RESTORED_FROM
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.tree import head_or_none
from crushstore.tasks import for_each

WOULD_DELETE = "WouldDelete"
_PARALLEL = 64


async def claim(bucket: Bucket, store: Store, *, may_have_others: bool) -> None:
    """Mark the target as this bucket's, and make it if it is missing.

    It may hold copies of the bucket's files. If it was the mirror of this bucket, or of the one that this was restored
    from, it may hold older ones too. Files that only it has give `WOULD_DELETE` then, unless it `may_have_others`.
    """
    upstream, their_id = await markers.upstream_of(bucket), await store.find()
    if their_id is None:
        await store.create()
    else:
        _refuse_loop(bucket, store, their_id, upstream)
        await _refuse_others(bucket, store, may_have_others)
    if bucket.info.settings.encryption is not None:
        await require_encryption(store)
    await markers.write(store, markers.marker_of(bucket.info, upstream, complete=False))


async def release(bucket: Bucket, store: Store) -> None:
    """Let the target be mirrored back, or be another bucket's mirror once it is empty."""
    if (marker := await markers.read(store)) and marker.id == bucket.info.id:
        await markers.write(store, replace(marker, ended=True))


def _refuse_loop(bucket: Bucket, store: Store, their_id: int, upstream: tuple[int, ...]) -> None:
    if their_id == bucket.info.id:
        raise refusal(Code.INVALID_ARGUMENT, f"{store.name} is {bucket.name} itself, so that would be a loop")
    if their_id in upstream:
        raise refusal(
            Code.INVALID_ARGUMENT,
            f"{store.name} is mirrored into {bucket.name}, so that would be a loop.\n"
            f"If that mirror is gone, delete the tag {markers.TAG} of {bucket.name}, or its file {markers.OBJECT}.",
        )


async def _refuse_others(bucket: Bucket, store: Store, may_have_others: bool) -> None:
    marker, info = await markers.read(store), bucket.info
    if marker and (marker.id == info.id or str(marker.id).encode() == info.settings.documents.get(RESTORED_FROM)):
        if not may_have_others and (key := await _first_other(bucket, store)):
            raise MethodError(WOULD_DELETE, f"{store.name} holds files that {info.name} does not, such as {key!r}.")
    elif marker and not marker.ended:
        raise refusal(
            Code.NOT_EMPTY,
            f"{store.name} is the mirror of another bucket, named {marker.bucket!r}.\n"
            "Choose an empty target. To take this one over, first fill the bucket with: crushstore mirror restore",
        )
    else:
        await _require_only_copies(bucket, store)


async def _require_only_copies(bucket: Bucket, store: Store) -> None:
    async def check(listed: Listed) -> None:
        head = await head_or_none(bucket, listed.key)
        if listed.key == markers.OBJECT or (head and (head.size, head.etag) == (listed.size, listed.etag)):
            return
        stored = head and await store.head(listed.key)
        label = stored and await contents.read_label(store, stored)
        if not (head and label and label.content == layout.content_of(head)):
            raise refusal(
                Code.NOT_EMPTY,
                f"{store.name} holds other files, such as {listed.key!r}, which a mirror would replace or delete.\n"
                "Choose an empty bucket.",
            )

    await for_each(store.walk(), check, _PARALLEL)


async def _first_other(bucket: Bucket, store: Store) -> str | None:
    async with aclosing(contents.all_keys(bucket, store, "", "")) as keys:
        async for key, is_ours, _ in keys:
            if not is_ours:
                return key
    async with aclosing(contents.odd_keys(store, "")) as odd:
        async for key in odd:
            if key != layout.TOP and not await head_or_none(bucket, key):
                return key
    return None
