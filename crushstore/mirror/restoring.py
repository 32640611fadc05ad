"""Fills a bucket from a mirror. It replaces nothing, and goes on from where an earlier try stopped."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field

from crushstore.errors import DAMAGED, CrushstoreError, MethodError
from crushstore.mirror import contents, layout, markers
from crushstore.mirror.layout import Label
from crushstore.mirror.store.protocol import Listed, RefusedError, Store, Stored
from crushstore.mirror.store.s3 import open_store
from crushstore.mirror.target import Target
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.bucket_records import as_successor
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.file.etags import PART_ETAG
from crushstore.namespace.model.records import ADMIN, IF_ABSENT, Change
from crushstore.namespace.tree import DOOMS_THE_REST, head_or_none
from crushstore.tasks import for_each

type Advance = Callable[[int], object]

TRANSFERS = 64
_MOST_FAILURES = 1000


@dataclass
class Restored:
    files: int = 0
    bytes: int = 0
    failures: dict[str, str] = field(default_factory=dict)  # By the object's key.
    complete: bool | None = None  # Whether its first copy had finished, with no file left out. None if it does not say.


async def restore(namespace: Namespace, target: Target, name: str, advance: Advance | None = None) -> Restored:
    """The bucket is made if it is missing. `advance` gets each number of bytes that has arrived."""
    async with open_store(target, namespace.client.environment) as store:
        their_id = await store.find()
        if their_id is None:
            raise refusal(Code.NO_SUCH_BUCKET, f"{store.name} does not exist")
        marker = await markers.read(store)
        if marker is None and await store.is_empty():
            raise CrushstoreError(f"{store.name} is empty, and is no mirror")
        bucket = await _bucket_for(namespace, name, marker)
        if bucket.info.id == their_id:
            raise refusal(Code.INVALID_ARGUMENT, f"{store.name} is {name} itself. Restore it into another bucket")
        if marker and marker.encrypted and bucket.info.settings.encryption is None:
            await bucket.encrypt("")
        done = await _Restore(bucket, store, advance or (lambda _: None)).run()
    done.complete = marker.complete if marker else None
    if marker and not done.failures:
        await bucket.configure(lambda settings: as_successor(settings, marker.id))
    return done


async def _bucket_for(namespace: Namespace, name: str, marker: markers.Marker | None) -> Bucket:
    if marker and marker.encrypted:
        try:
            await namespace.session.keys.number_of("")
        except MethodError as error:
            raise CrushstoreError(f"the mirrored bucket was encrypted, and this one cannot be: {error}") from error
    try:
        return await namespace.bucket(name, fresh=True)
    except MethodError as error:
        if error.code != Code.NO_SUCH_BUCKET:
            raise
    has_owner = marker and await namespace.kind_of(marker.owner) == "user"
    return await namespace.create_bucket(name, owner=marker.owner if marker and has_owner else ADMIN)


class _Restore:
    def __init__(self, bucket: Bucket, store: Store, advance: Advance) -> None:
        self._bucket = bucket
        self._store = store
        self._advance = advance
        self._done = Restored()
        self._resuming = True
        self._linked: dict[object, dict[str, str]] = {}  # For each file with hard links, each name's object.

    async def run(self) -> Restored:
        self._resuming = bool((await self._bucket.list_briefly(limit=1)).files)
        await for_each(self._store.walk(), self._take, TRANSFERS)
        await for_each(
            self._linked.values(), lambda names: self._try(min(names.values()), self._link(names)), TRANSFERS
        )
        return self._done

    async def _try(self, at: str, step: Awaitable[None]) -> None:
        """One file's failure does not stop the others."""
        try:
            await step
        except (MethodError, RefusedError) as error:
            if error.code in DOOMS_THE_REST or len(self._done.failures) >= _MOST_FAILURES:
                raise
            self._done.failures[at] = str(error)

    async def _take(self, listed: Listed) -> None:
        if listed.key.startswith(layout.FILES) or not listed.key.startswith(layout.OWN):
            await self._try(listed.key, self._restore(listed.key, may_put_off=True))

    async def _label(self, stored: Stored) -> tuple[str, Label]:
        is_labelled = layout.LABEL_HEADER in stored.headers
        label = await contents.read_label(self._store, stored) if is_labelled else layout.label_from(stored)
        if label is None or (label.key is not None and layout.object_key(label.key) != stored.key):
            raise MethodError(DAMAGED, "it does not match its label, so something else has changed it")
        return stored.key if label.key is None else label.key, label

    async def _is_here(self, key: str, label: Label) -> bool:
        head = await head_or_none(self._bucket, key) if self._resuming and key != layout.TOP else None
        if head and layout.content_of(head) != (label.size, label.etag or head.etag, label.link_target):
            raise refusal(Code.EXISTS, f"{self._bucket.name} has another file of that name, which was left as it is")
        return head is not None

    async def _restore(self, at: str, may_put_off: bool) -> None:
        if self._resuming and (stored := await self._store.head(at)):
            key, label = await self._label(stored)
            if not label.link and await self._is_here(key, label):
                return
        if (found := await self._store.get(at)) is None:
            return
        stored, start = found
        key, label = await self._label(stored)
        if label.link and may_put_off:
            self._linked.setdefault((label.link, label.content), {})[key] = at
        elif key == layout.TOP:
            await self._bucket.root(Change(default_posix=label.details(self._bucket.info, self._now_ns()).posix))
        else:
            await self._write(key, label, stored, start)

    def _now_ns(self) -> int:
        return self._bucket.client.environment.time_ns()

    async def _write(self, key: str, label: Label, stored: Stored, start: bytes) -> None:
        # The store has checked that such an ETag is the MD5 of what it was sent.
        is_digest = label.size and label.etag == stored.etag and PART_ETAG.fullmatch(label.etag)
        details = label.details(self._bucket.info, self._now_ns())
        async with (
            self._bucket.writer(key, details, size_hint=label.size, md5=bool(is_digest) or not label.etag) as writer,
            aclosing(self._store.rest(stored, len(start))) as pieces,
        ):
            await writer.write(start if label.size else b"")
            self._advance(writer.size)
            async for piece in pieces:
                await writer.write(piece)
                self._advance(len(piece))
            if writer.size != label.size or (is_digest and (await writer.md5()).hex() != label.etag):
                raise MethodError(DAMAGED, "its bytes are not those that were mirrored")
            await writer.commit_restored(label.modified_ns, condition=IF_ABSENT, etag=label.etag or None)
        self._done.files += 1
        self._done.bytes += label.size

    async def _link(self, names: dict[str, str]) -> None:
        here = []
        for key, at in names.items() if self._resuming else ():
            if (stored := await self._store.head(at)) and await self._is_here(*await self._label(stored)):
                here.append(key)
        first = min(here or names)
        if not here:
            await self._restore(names[first], may_put_off=False)
        for key in sorted(names.keys() - {first, *here}):
            await self._bucket.link(first, key)
            self._done.files += 1
