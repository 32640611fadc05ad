"""Random operations agree with a plain model, through splits and new terms, and leave nothing behind."""

import asyncio
import itertools
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from crushstore.namespace.model.codes import Code
from tests.namespace.rig import play, refusal_of

FOLDERS = ["", "a/", "b/", "a/c/", "a/c/e//", "é +/"]
KEYS = [folder + name for folder in FOLDERS for name in ("x", "y", "z-z")]


@dataclass(eq=False)
class File:
    data: bytes


class Model:
    """Each key has its versions, newest first, as (id, File). A delete marker has no File."""

    def __init__(self, rig, bucket):
        self.rig, self.bucket, self.random = rig, bucket, rig.random
        self.versions = {}
        self.versioning = "off"

    def current(self, key):
        return self.versions[key][0][1] if self.versions.get(key) else None

    def add(self, key, version, file):
        older = [entry for entry in self.versions.get(key, []) if entry[0] != version]
        self.versions[key] = older if file is None and self.versioning == "off" else [(version, file), *older]

    def data(self):
        return self.random.randbytes(self.random.choice([0, 1, 20, 40, 41, 64, 65, 128, 400, 1500]))

    async def put(self, key):
        data = self.data()
        self.add(key, (await self.bucket.put(key, data)).version, File(data))

    async def stream(self, key):
        pieces = [self.data() for _ in range(3)]
        async with self.bucket.writer(key) as writer:
            writer.chunk_bytes = self.random.choice([16, writer.chunk_bytes])
            for piece in pieces:
                await writer.write(piece)
            if self.random.random() < 0.7:
                self.add(key, (await writer.commit()).version, File(b"".join(pieces)))

    async def multipart(self, key):
        uploads, parts = self.bucket.uploads, {}
        upload = await uploads.create(key)
        for number in self.random.choices(range(1, 9), k=8):
            async with uploads.part_writer(key, upload.id, number) as writer:
                await writer.write(data := self.data())
                parts[number] = (await writer.commit()).etag, data
        chosen = sorted(self.random.sample(sorted(parts), self.random.randint(0, len(parts))))
        if chosen:
            written = await uploads.complete(key, upload.id, [(n, parts[n][0]) for n in chosen], min_part_bytes=0)
            self.add(key, written.version, File(b"".join(parts[number][1] for number in chosen)))
        elif self.random.random() < 0.5:
            await uploads.abort(key, upload.id)

    async def delete(self, key):
        deleted = await self.bucket.delete(key)
        assert deleted.existed == (self.current(key) is not None)
        self.add(key, deleted.version or "null", None)

    async def delete_version(self, key):
        if self.versions.get(key):
            entry = self.random.choice(self.versions[key])
            assert (await self.bucket.delete(key, entry[0])).delete_marker == (entry[1] is None)
            self.versions[key].remove(entry)

    async def edit(self, key):
        file = self.current(key)
        if file is None or (self.versioning != "off" and (await self.bucket.head(key)).links):
            return
        opened = await self.bucket.open_file(key)
        data = bytearray(file.data)
        for _ in range(self.random.randint(1, 3)):
            for _ in range(self.random.randint(1, 6)):
                offset = self.random.randrange(self.random.choice([20, len(data) + 100]))
                if self.random.random() < 0.1:
                    await opened.truncate(offset)
                    data = data[:offset].ljust(offset, b"\0")
                    continue
                pieces = [(offset + 9 * n, self.random.randbytes(self.random.choice([1, 3, 7, 90]))) for n in range(3)]
                await opened.write(pieces)
                for start, piece in pieces:
                    data = data.ljust(start, b"\0")
                    data[start : start + len(piece)] = piece
            assert await opened.read(0, 1 << 20) == data
            head = await opened.flush()
            if self.versioning == "off":
                file.data = bytes(data)
            else:
                self.add(key, head.version, File(bytes(data)))
            assert await opened.read(7, 300) == data[7:307]
        opened.close()

    async def _moved(self, pairs):
        """Versions that a rename makes get their ids from the cluster."""
        files = [(target, self.current(source)) for source, target in pairs]
        changes = [(source, None) for source, _ in pairs] + files
        for index, (key, file) in enumerate(changes):
            version = "null"
            if self.versioning == "enabled":
                listed = [v for v in (await self.bucket.list_versions(key)).versions if v.key == key]
                version = listed[sum(later == key for later, _ in changes[index + 1 :])].head.version
            self.add(key, version, file if file is None or self.versioning == "off" else File(file.data))

    async def rename(self, key):
        target = self.random.choice([other for other in KEYS if other != key])
        exchange = self.random.random() < 0.3
        code = await refusal_of(self.bucket.rename(key, target, exchange=exchange))
        if self.current(key) is None or (exchange and self.current(target) is None):
            assert code == Code.NO_SUCH_KEY
            return
        assert code is None
        if exchange:
            await self._moved([(key, target), (target, key)])
        elif self.current(key) is not self.current(target):
            await self._moved([(key, target)])

    async def rename_folder(self, _):
        source, target = self.random.sample(["a/", "b/", "d/", "é +/", "a/c/", "b/c/"], 2)
        if source.startswith(target) or target.startswith(source):
            return
        moving, staying = ([k for k in self.versions if k.startswith(f) and self.current(k)] for f in (source, target))
        code = await refusal_of(self.bucket.rename(source, target))
        assert code == (Code.NO_SUCH_KEY if not moving else Code.NOT_EMPTY if staying else None)
        if code is None:
            await self._moved([(key, target + key[len(source) :]) for key in moving])

    async def link(self, key):
        target = self.random.choice([other for other in KEYS if other != key])
        code = await refusal_of(self.bucket.link(key, target))
        if self.versioning != "off":
            assert code in (Code.NOT_SUPPORTED, None if self.current(key) else Code.NO_SUCH_KEY) and code
        else:
            assert code == (Code.NO_SUCH_KEY if not self.current(key) else self.current(target) and Code.EXISTS)
        if code is None:
            self.add(target, "null", self.current(key))

    async def read(self, key):
        for version, file in self.versions.get(key, []):
            if file:
                reader = await self.bucket.open(key, version)
                start, end = sorted(self.random.randrange(len(file.data) + 5) for _ in range(2))
                assert (await reader.read(), await reader.read(start, end)) == (file.data, file.data[start:end])
        if self.current(key) is None:
            assert await refusal_of(self.bucket.head(key)) == Code.NO_SUCH_KEY

    def _rolled_up(self, rows, prefix, delimiter):
        rolled = []
        for key, *rest in sorted(rows, key=lambda row: row[0].encode()):
            at = key.find(delimiter, len(prefix)) if delimiter else -1
            row = (key[: at + len(delimiter)],) if at >= 0 else (key, *rest)
            if key.startswith(prefix) and row not in rolled:
                rolled.append(row)
        return rolled

    async def list(self, _):
        prefix, delimiter = self.random.choice([*FOLDERS, "a"]), self.random.choice(["", "/", "-", "/c"])
        limit, after, rows = self.random.randint(1, 9), "", []
        while after is not None:
            page = await self.bucket.list(prefix, delimiter=delimiter, after=after, limit=limit)
            found = [(key, head.size) for key, head in page.files] + [(name,) for name in page.prefixes]
            assert len(found) == limit or page.next_after is None
            rows, after = rows + sorted(found, key=lambda row: row[0].encode()), page.next_after
        live = [(key, len(self.current(key).data)) for key in self.versions if self.current(key)]
        assert rows == self._rolled_up(live, prefix, delimiter)
        assert await self.bucket.has_keys_under(prefix) == bool(rows)
        after, version, rows = "", None, []
        while after is not None:
            page = await self.bucket.list_versions(
                prefix, delimiter=delimiter, after=after, after_version=version, limit=limit
            )
            found = [(v.key, v.head.version, v.latest) for v in page.versions] + [(name,) for name in page.prefixes]
            rows += sorted(found, key=lambda row: row[0].encode())
            after, version = page.next_after, page.next_after_version
        every = [(key, entry[0], not n) for key, entries in self.versions.items() for n, entry in enumerate(entries)]
        assert rows == self._rolled_up(every, prefix, delimiter)

    async def pass_time(self, _):
        if self.random.random() < 0.3:
            self.rig.new_term()
        await asyncio.sleep(self.random.choice([1, 12]))

    async def change_versioning(self):
        self.versioning = "suspended" if self.versioning == "enabled" else "enabled"
        await (await self.rig.bucket()).configure(lambda settings: replace(settings, versioning=self.versioning))


async def agrees_with_the_model(rig, bucket, steps, versioned, old):
    if old:
        await bucket.remove()
        rig.features, features = (), rig.features
        bucket = await rig.namespace().create_bucket("bkt")
        rig.features = features
    rig.configure(shard_split_bytes=rig.random.choice([3000, 1 << 30]))
    model = Model(rig, bucket)
    operations = [model.put, model.edit] * 3 + [model.stream, model.multipart, model.delete, model.delete_version]
    operations += [
        model.rename,
        model.rename_folder,
        model.rename_folder,
        model.link,
        model.read,
        model.list,
        model.pass_time,
    ]
    for step in range(steps):
        if versioned and step % 60 == 40:
            await model.change_versioning()
        if old and step == 70:
            converting = asyncio.create_task((await rig.bucket()).convert())
        await rig.random.choice(operations)(rig.random.choice(KEYS))
    if old:
        await converting
    await rig.audit()
    for key in model.versions:
        await model.read(key)
    for key, (version, _) in itertools.chain(*(zip(itertools.repeat(k), v) for k, v in model.versions.items())):
        await bucket.delete(key, version)
    await bucket.trash.keep(0)
    await bucket.remove()
    await asyncio.sleep(300)
    assert not [name for name, stored in rig.objects.items() if stored.values]


@pytest.mark.parametrize("versioned", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_random_operations(seed, versioned):
    play(agrees_with_the_model, 200, versioned, seed % 2, seed=seed)
