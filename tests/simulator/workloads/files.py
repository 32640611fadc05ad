"""Whole files: puts, gets, deletes, conditions, listings, multipart uploads, moves, hard links and buckets."""

import hashlib

from msgspec.structs import replace

from crushstore.errors import MethodError
from crushstore.namespace.model.bucket_records import BucketSettings
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.records import IF_ABSENT, Condition
from tests.simulator.linearizability import History
from tests.simulator.scheduler import Violation
from tests.simulator.workloads.buckets import BucketWorkload
from tests.simulator.workloads.file_model import step_files, step_spare_bucket

_KEYS = ("a", "b", "d/x", "d/y", "e/x", "e/y")
_FOLDERS = ("d/", "e/")
# A folder that only ever moves, so any listing must show it whole and once.
_PACK_NAMES = ("pack0/", "pack1/", "pack2/")
_PACK_FILES = ("1", "2", "3", "4")
_SPARE = "spare"
_ACTIONS = {"put": 6, "get": 5, "delete": 2, "upload": 1, "rename": 3, "rename_folder": 2, "exchange": 1, "link": 1}
_ACTIONS |= {"list": 2, "move_pack": 1, "list_pack": 2, "configure": 1, "spare_bucket": 2}


def _md5(data):
    return hashlib.md5(data).hexdigest()


class Files(BucketWorkload, seeds=70):
    keys, folders, weights = _KEYS, _FOLDERS, _ACTIONS

    def __init__(self, cluster):
        super().__init__(cluster)
        self._history = History(self.world, "the bucket", frozenset(), step_files)
        self._spare = History(self.world, "the spare bucket", None, step_spare_bucket)
        self._contents = {}  # By ETag.
        self._last_seen = {}
        self._configured = [0, 0]  # Changes acknowledged, and begun.
        names = cluster.plan.options.get("actions") or ["put", *self.random.sample(list(self.weights), 8)]
        self._actions = [getattr(self, f"_{name}") for name in names for _ in range(self.weights[name])]

    async def fill(self, bucket):
        for name in _PACK_FILES:
            await bucket.put(_PACK_NAMES[0] + name, name.encode() * (1 if name != "1" else 150))
        for key in self.random.sample(self.keys, 3):
            etag, data = self._new_content()
            await self.attempt(self._history, ("put", key, etag, None), _done(bucket.put(key, data)))

    async def act(self, namespace, bucket):
        await self.random.choice(self._actions)(namespace, bucket)

    def _new_content(self):
        data = self.random.randbytes(self.random.choice((8, 30, 90, 400)))
        self._contents[_md5(data)] = data
        return _md5(data), data

    def _any_condition(self, key):
        etag = self._last_seen.get(key)
        return self.random.choice((None, None, IF_ABSENT, etag and Condition(etag=etag)))

    async def _write(self, writer, data):
        await writer.write(data[:300])
        await self.dawdle()
        await writer.write(data[300:])

    async def _commit(self, key, etag, condition, work):
        refusals = Code.PRECONDITION_FAILED, Code.NO_SUCH_KEY
        await self.attempt(self._history, ("put", key, etag, condition), _done(work), refusals)
        self._last_seen[key] = etag

    async def _put(self, namespace, bucket):
        key, (etag, data) = self.random.choice(self.keys), self._new_content()
        condition = self._any_condition(key)
        if self.random.random() < 0.5:
            await self._commit(key, etag, condition, bucket.put(key, data, condition=condition))
            return
        async with bucket.writer(key) as writer:
            await self._write(writer, data)
            if self.random.random() < 0.85:
                await self._commit(key, etag, condition, writer.commit(condition=condition))

    async def _upload(self, namespace, bucket):
        key, parts = self.random.choice(self.keys), {}
        upload = await bucket.uploads.create(key)
        for number in self.random.choices((1, 2, 3), k=3):
            async with bucket.uploads.part_writer(key, upload.id, number) as writer:
                await self._write(writer, data := self.random.randbytes(self.random.choice((20, 150))))
                await writer.commit()
                parts[number] = data
        chosen = sorted(parts.items())[: self.random.choice((0, 1, 3, 3))]
        if not chosen:
            await bucket.uploads.abort(key, upload.id)
            return
        etag = f"{_md5(b''.join(hashlib.md5(data).digest() for _, data in chosen))}-{len(chosen)}"
        self._contents[etag] = b"".join(data for _, data in chosen)
        named, condition = [(number, _md5(data)) for number, data in chosen], self._any_condition(key)
        work = bucket.uploads.complete(key, upload.id, named, condition=condition, min_part_bytes=1)
        await self._commit(key, etag, condition, work)

    async def _get(self, namespace, bucket, key=None):
        key, readers = key or self.random.choice(self.keys), []

        async def open_it():
            readers.append(await bucket.open(key))
            return readers[0].head.etag

        etag = await self.attempt(self._history, ("get", key), open_it(), [Code.NO_SUCH_KEY], reads=True)
        if readers:
            self._last_seen[key] = etag
            if not self.stopping and readers[0].data is None:
                await self.dawdle()
            if await readers[0].read() != self._contents.get(etag):
                raise Violation("durability", f"{key} does not have the bytes that were put as {etag}")

    async def _delete(self, namespace, bucket):
        key = self.random.choice(self.keys)
        condition = self.random.choice((None, Condition(etag=self._last_seen.get(key, "none"))))

        async def delete():
            return (await bucket.delete(key, condition=condition)).existed

        await self.attempt(self._history, ("delete", key, condition), delete(), [Code.PRECONDITION_FAILED])

    async def _rename(self, namespace, bucket, names=None):
        names = names or self.keys
        (source, target), may_replace = self.random.sample(names, 2), self.random.random() < 0.7
        work = _done(bucket.rename(source, target, replace=may_replace))
        refusals = Code.NO_SUCH_KEY, Code.EXISTS, Code.NOT_EMPTY
        await self.attempt(self._history, ("rename", source, target, may_replace), work, refusals)

    async def _rename_folder(self, namespace, bucket):
        await self._rename(namespace, bucket, self.folders)

    async def _exchange(self, namespace, bucket):
        names = self.random.sample(self.random.choice((self.keys, self.folders)), 2)
        work = _done(bucket.rename(*names, exchange=True))
        await self.attempt(self._history, ("exchange", *names), work, [Code.NO_SUCH_KEY])

    async def _link(self, namespace, bucket):
        if self.versioning == "off":
            names = self.random.sample(self.keys, 2)
            work = _done(bucket.link(*names))
            await self.attempt(self._history, ("link", *names), work, [Code.NO_SUCH_KEY, Code.EXISTS])

    async def _list(self, namespace, bucket):
        """A listing is no snapshot, but what it says of each key was so at some moment during it."""
        prefix = self.random.choice(("", *self.folders))
        operations = {key: self._history.begin(("get", key), True) for key in self.keys if key.startswith(prefix)}
        found, after = [], ""
        while after is not None:
            page = await bucket.list(prefix, after=after, limit=self.random.choice((3, 100)))
            found += [(key, head.etag) for key, head in page.files]
            after = page.next_after
        if found != sorted(dict(found).items()):
            raise Violation("listing", f"out of order, or with repeats: {found}")
        for key, operation in operations.items():
            self._history.end(operation, dict(found).get(key, Code.NO_SUCH_KEY))

    async def _list_pack(self, namespace, bucket):
        keys = [key for key, _ in (await bucket.list("pack")).files]
        if keys not in [[folder + name for name in _PACK_FILES] for folder in _PACK_NAMES]:
            raise Violation("listing", f"a folder is half moved: {keys}")
        return keys[0][:-1]

    async def _move_pack(self, namespace, bucket):
        source = await self._list_pack(namespace, bucket)
        try:
            await bucket.rename(source, self.random.choice([name for name in _PACK_NAMES if name != source]))
        except MethodError as error:
            if error.code != Code.NO_SUCH_KEY:
                raise

    async def _configure(self, namespace, bucket):
        def count(settings):
            return replace(settings, documents={"count": settings.documents.get("count", b"") + b"1"})

        self._configured[1] += 1
        await bucket.configure(count)
        self._configured[0] += 1

    async def _spare_bucket(self, namespace, bucket):
        """A bucket that comes and goes, and must not go with a file in it."""
        action = self.random.choice(("create", "remove", "put", "delete"))

        async def work():
            if action == "create":
                await namespace.create_bucket(_SPARE, settings=BucketSettings(trash_seconds=0))
                return
            spare = await namespace.bucket(_SPARE)
            if action == "remove":
                await spare.remove()
            else:
                await (spare.put("k", bytes(50)) if action == "put" else spare.delete("k"))

        refusals = Code.BUCKET_EXISTS, Code.NO_SUCH_BUCKET, Code.BUCKET_NOT_EMPTY
        await self.attempt(self._spare, action, work(), refusals)

    async def inspect(self, namespace, bucket):
        for key in self.keys:
            await self._get(namespace, bucket, key)
        await self._list(namespace, bucket)
        await self._list_pack(namespace, bucket)
        self._history.check()
        look, found = self._spare.begin("look", True), None
        if _SPARE in [info.name for info in await namespace.list_buckets()]:
            found = bool((await (await namespace.bucket(_SPARE)).list()).files)
        self._spare.end(look, found)
        self._spare.check()
        count = len(bucket.info.settings.documents.get("count", b""))
        if not self._configured[0] <= count <= self._configured[1]:
            raise Violation("linearizability", f"{count} changes of settings took effect, of {self._configured}")


async def _done(work):
    await work
