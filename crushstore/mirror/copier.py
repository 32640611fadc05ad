"""Makes one key in a mirror what it is in the bucket now. Doing so again, or late, does no harm."""

import asyncio
from collections.abc import Sequence

from crushstore.errors import MethodError
from crushstore.mirror import layout
from crushstore.mirror.contents import read_label
from crushstore.mirror.layout import Label
from crushstore.mirror.store.protocol import Headers, RefusedError, Store, Stored, get_bytes, put_bytes
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.data.reader import Reader
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.records import Found
from crushstore.namespace.tree import head_or_none

SMALL_BYTES = 128 << 10  # Sending this much costs no more than asking whether it is needed.
_MOST_KNOWN_LABELS = 10_000
_PROBE = f"{layout.OWN}probe"


async def require_encryption(store: Store) -> None:
    """Some stores take the request to encrypt, and ignore it."""
    try:
        await put_bytes(store, _PROBE, b"?", layout.ENCRYPT)
    except RefusedError as error:
        raise RefusedError(
            f"encrypted files need a target that encrypts, and {error}", error.status, error.code
        ) from None
    stored = await store.head(_PROBE)
    await store.delete(_PROBE)
    if not (stored and layout.ENCRYPT.keys() <= stored.headers.keys()):
        raise RefusedError(f"encrypted files need a target that encrypts, and {store.name} does not", 501, "")


class Copier:
    def __init__(self, bucket: Bucket, store: Store) -> None:
        self._bucket = bucket
        self._id = bucket.info.id
        self._store = store
        self._labelled: set[str] | None = None  # Where labels lie apart from their objects, unless they are many.
        self._encrypts = False
        self._probing = asyncio.Lock()

    async def start(self) -> None:
        await self._store.abort_uploads()
        labelled = set()
        async for listed in self._store.walk(layout.LABELS):
            labelled.add(listed.key.rpartition("/")[0] + "/")
            if len(labelled) > _MOST_KNOWN_LABELS:
                return
        self._labelled = labelled

    async def _open(self, key: str) -> Reader | None:
        reader = None
        try:
            if key != layout.TOP:
                reader = await self._bucket.open(key, allow_encrypted=True)
            elif head := await self._bucket.root():
                reader = Reader(self._bucket, b"", Found(head))
        except MethodError as error:
            # Any other failure, such as a lost shard, must not pass for a delete.
            if error.code != Code.NO_SUCH_KEY:
                raise
        if self._bucket.info.id != self._id:
            raise refusal(Code.NO_SUCH_BUCKET, f"the bucket {self._bucket.name} was removed")
        return reader

    async def copy(self, key: str, origins: Sequence[str], is_there: bool | None) -> bool:
        """False if the bucket has no such file. The mirror may have its bytes under one of `origins`.

        `is_there` says whether the mirror may have the key. With None, it is asked only if that can save much.
        """
        reader = await self._open(key)
        if reader is None:
            return False
        head, at, store = reader.head, layout.object_key(key), self._store
        label = layout.label_of(key, head, sealed=self._bucket.info.settings.encryption is not None)
        headers, encoded = layout.headers_of(key, head, label)
        if label.sealed and not self._encrypts:
            await self._probe()
        if head.links:
            await put_bytes(store, self._name_key(head.file_id, key), key.encode())
        looks = bool(origins) or head.size > SMALL_BYTES if is_there is None else is_there
        stored = await store.head(at) if looks else None
        elsewhere = layout.label_key(at, headers)
        if not stored or await read_label(store, stored) != label:
            if elsewhere and encoded:
                self._note_label(at)
                await put_bytes(store, elsewhere, encoded, layout.ENCRYPT if label.sealed else {})
            if label.link_target:
                await put_bytes(store, at, label.link_target, headers)
            elif not await self._copy_within(at, headers, label, stored, origins):
                await store.put(at, headers, head.size, reader.read)
        await self._drop_labels(at, elsewhere)
        return True

    async def _probe(self) -> None:
        async with self._probing:
            if not self._encrypts:
                await require_encryption(self._store)
                self._encrypts = True

    async def _copy_within(
        self, at: str, headers: Headers, label: Label, stored: Stored | None, origins: Sequence[str]
    ) -> bool:
        if not label.size:
            return False
        if stored and await self._has_bytes(stored, label):
            return await self._store.copy(stored, at, headers)
        for origin in origins:
            original = await self._store.head(layout.object_key(origin))
            if original and await self._has_bytes(original, label):
                return await self._store.copy(original, at, headers)
        return False

    async def _has_bytes(self, stored: Stored, label: Label) -> bool:
        theirs = await read_label(self._store, stored)
        return label.content == (theirs.content if theirs else (stored.size, stored.etag, b""))

    async def delete(self, key: str) -> None:
        at = layout.object_key(key)
        await self._store.delete(at)
        await self._drop_labels(at, None)

    def _note_label(self, at: str) -> None:
        if self._labelled is not None and len(self._labelled) < _MOST_KNOWN_LABELS:
            self._labelled.add(layout.labels_of(at))
        else:
            self._labelled = None

    async def _drop_labels(self, at: str, kept: str | None) -> None:
        if self._labelled is None or (self._labelled and layout.labels_of(at) in self._labelled):
            async for listed in self._store.walk(layout.labels_of(at)):
                if listed.key != kept:
                    await self._store.delete(listed.key)

    def _name_key(self, file_id: int, key: str) -> str:
        return layout.names_of(file_id) + layout.digest(key.encode())

    async def names_of(self, file_id: int) -> list[str]:
        """The names under which a hard-linked file was copied. Any other that it has is still to come in the feed."""
        found = [
            await get_bytes(self._store, listed.key) async for listed in self._store.walk(layout.names_of(file_id))
        ]
        return [key for name in found if name and await self.check_name(file_id, key := name.decode())]

    async def check_name(self, file_id: int, key: str) -> bool:
        """Whether the file still has that name. If not, the name is forgotten."""
        head = await head_or_none(self._bucket, key)
        if head and head.file_id == file_id:
            return True
        await self._store.delete(self._name_key(file_id, key))
        return False
