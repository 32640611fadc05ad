"""Copies, the trash and snapshots, while files are edited, renamed and linked.

Each folder has one writer at a time, so its states are a series. A folder whose last call has no known outcome is left.
"""

import contextlib
import math
from dataclasses import dataclass, field

from crushstore.errors import MethodError
from crushstore.namespace.model.codes import Code
from tests.simulator.scheduler import Violation
from tests.simulator.workloads.buckets import BUCKET, BucketWorkload

_NAMES = ("a", "b", "in/a", "in/b", "out/a")
_CHANGES = ("put", "put", "edit", "edit", "copy", "copy_range", "delete", "rename", "rename_folder", "link", "restore")
_OTHERS = ("snapshot", "snapshot", "read_snapshot", "remove_snapshot", "prune")


@dataclass
class State:
    files: dict  # Each name's bytes, in a list that the names of one file share.
    began: float
    ended: float = math.inf

    @property
    def contents(self):
        return {name: cell[0] for name, cell in self.files.items()}


@dataclass
class Folder:
    prefix: str
    states: list = field(default_factory=lambda: [State({}, 0, 0)])
    trashed: dict = field(default_factory=dict)  # What each name had when it was last deleted.

    def spans_of(self, contents):
        """The times at which it may have held `contents`."""
        ends = [state.ended for state in self.states[1:]] + [math.inf]
        return [(state.began, end) for state, end in zip(self.states, ends, strict=True) if state.contents == contents]


class Undo(BucketWorkload, seeds=25):
    def __init__(self, cluster):
        super().__init__(cluster)
        self._actions = cluster.plan.options.get("actions") or (*_CHANGES, *_OTHERS)
        self._folders, self._idle = [], []
        self._snapshots = {}  # By name, with when it was asked for and when it was answered.
        self._doomed = set()

    async def fill(self, bucket):
        for _ in range(3):
            await self._change(bucket, self._put)

    async def act(self, namespace, bucket):
        name = self.random.choice(self._actions)
        if name in _CHANGES:
            await self._change(bucket, getattr(self, f"_{name}"))
        else:
            await getattr(self, f"_{name}")(namespace, bucket)

    def excuses(self, error):
        return super().excuses(error) or error.code == Code.NO_SUCH_SNAPSHOT

    async def _change(self, bucket, plan):
        """`plan` changes its copy of the files, and returns the work that does the same, or None."""
        if not self._idle:
            self._folders.append(Folder(f"{len(self._folders)}/"))
            self._idle.append(self._folders[-1])
        folder = self._idle.pop(self.random.randrange(len(self._idle)))
        cells = {id(cell): cell[:] for cell in folder.states[-1].files.values()}
        files = {name: cells[id(cell)] for name, cell in folder.states[-1].files.items()}
        one, other = self.random.sample(_NAMES, 2)
        one = self.random.choice(sorted(files.keys() - {other}) or [one])
        if (
            work := plan(bucket, folder, files, one, other)
            if one in files
            else self._put(bucket, folder, files, one, one)
        ):
            folder.states.append(state := State(files, next(self.world.order)))
            await work
            state.ended = next(self.world.order)
        self._idle.append(folder)

    def _bytes(self):
        return self.random.randbytes(self.random.choice((20, 300, 300, 700)))

    def _put(self, bucket, folder, files, one, other):
        name = self.random.choice((one, other))
        files[name] = [self._bytes()]
        folder.trashed.pop(name, None)
        return bucket.put(folder.prefix + name, files[name][0])

    async def _in_place(self, bucket, key, edit):
        with contextlib.closing(await bucket.open_file(key)) as file:
            await edit(file)
            await file.flush()

    def _edit(self, bucket, folder, files, one, other):
        old, data = files[one][0], self.random.randbytes(self.random.choice((5, 120)))
        size = self.random.choice((0, len(old), len(old), len(old)))
        offset = self.random.randint(0, size)
        files[one][0] = old[:size][:offset] + data + old[:size][offset + len(data) :]

        async def edit(file):
            await file.truncate(size)
            await file.write([(offset, data)])

        return self._in_place(bucket, folder.prefix + one, edit)

    def _copy_range(self, bucket, folder, files, one, other):
        """Onto the file's own end, so that it names a chunk twice."""
        old = files[one][0]
        files[one][0] = old + old[:400]

        async def edit(file):
            await file.copy_range(await bucket.open(folder.prefix + one), 0, min(400, len(old)), len(old))

        return self._in_place(bucket, folder.prefix + one, edit)

    def _copy(self, bucket, folder, files, one, other):
        files[other] = files[one][:]
        folder.trashed.pop(other, None)

        async def copy():
            reader = await bucket.open(folder.prefix + one)
            await self.dawdle()
            await bucket.copy_from(reader, folder.prefix + other)

        return copy()

    def _delete(self, bucket, folder, files, one, other):
        cell = files.pop(one)

        async def delete():
            deleted = await bucket.delete(folder.prefix + one)
            if self.versioning == "off" and self.trash_seconds and not deleted.link:
                folder.trashed[one] = cell[0]

        folder.trashed.pop(one, None)
        return delete()

    def _restore(self, bucket, folder, files, one, other):
        if name := next((name for name in folder.trashed if name not in files), None):
            files[name] = [folder.trashed.pop(name)]
            return bucket.trash.restore(folder.prefix + name)
        return None

    def _rename(self, bucket, folder, files, one, other):
        if files.get(other) is files[one]:
            return None
        files[other] = files.pop(one)
        folder.trashed.pop(other, None)
        return bucket.rename(folder.prefix + one, folder.prefix + other)

    def _rename_folder(self, bucket, folder, files, one, other):
        present = {name.partition("/")[0] for name in files if "/" in name}
        if len(present) != 1:
            return None
        old, new = ("in/", "out/") if "in" in present else ("out/", "in/")
        for name in [name for name in files if name.startswith(old)]:
            files[new + name.removeprefix(old)] = files.pop(name)
        return bucket.rename(folder.prefix + old, folder.prefix + new)

    def _link(self, bucket, folder, files, one, other):
        if other in files or self.versioning != "off":
            return None
        files[other] = files[one]
        return bucket.link(folder.prefix + one, folder.prefix + other)

    async def _prune(self, namespace, bucket):
        """Old versions share chunks with their neighbours, with the trash and with snapshots."""
        old = [version for version in (await bucket.list_versions()).versions if not version.latest]
        for version in self.random.sample(old, min(len(old), 3)):
            if version.head.version != "null":
                await bucket.delete(version.key, version.head.version)

    async def _snapshot(self, namespace, bucket):
        began = next(self.world.order)
        await bucket.snapshots.create(f"s{began}")
        self._snapshots[f"s{began}"] = began, next(self.world.order)

    async def _remove_snapshot(self, namespace, bucket):
        if names := sorted(self._snapshots.keys() - self._doomed):
            self._doomed.add(name := self.random.choice(names))
            await bucket.snapshots.remove(name)

    async def _contents(self, bucket):
        return {key: await bucket.get(key) async for key, _ in bucket.walk()}

    def _compare(self, what, contents, began, ended):
        """There must be one moment at which every folder was as it is found."""
        spans = []
        for folder in self._folders:
            own = {
                key.removeprefix(folder.prefix): data for key, data in contents.items() if key.startswith(folder.prefix)
            }
            spans.append(folder.spans_of(own))
        moments = {began, *(start for each in spans for start, _ in each if began <= start <= ended)}
        if not any(all(any(start <= at <= end for start, end in each) for each in spans) for at in moments):
            raise Violation("snapshot", f"{what} shows no moment from {began} to {ended}. Its folders fit {spans}")

    async def _read_snapshot(self, namespace, bucket, name=None):
        if name := name or (self._snapshots and self.random.choice(sorted(self._snapshots))):
            try:
                contents = await self._contents(await namespace.bucket(f"{BUCKET}@{name}"))
            except MethodError as error:
                if name not in self._doomed and error.code in (Code.NO_SUCH_SNAPSHOT, Code.MISSING_CHUNK):
                    raise Violation("durability", f"the snapshot {name} cannot be read: {error}") from error
                raise
            self._compare(f"the snapshot {name}", contents, *self._snapshots[name])
            return contents
        return None

    async def inspect(self, namespace, bucket):
        live = await self._contents(bucket)
        self._compare("the bucket", live, now := next(self.world.order), now)
        for name in sorted(self._snapshots.keys() - self._doomed):
            then = await self._read_snapshot(namespace, bucket, name)
            told = {change.key for change in await bucket.snapshots.diff(name)}
            if missed := {key for key in then.keys() | live.keys() if then.get(key) != live.get(key)} - told:
                raise Violation("snapshot", f"the diff from {name} leaves out {sorted(missed)}")
        for folder in self._idle:
            for name, data in folder.trashed.items():
                await bucket.trash.restore(folder.prefix + name, to=f"back/{folder.prefix}{name}")
                if await bucket.get(f"back/{folder.prefix}{name}") != data:
                    raise Violation("durability", f"the trash gives other bytes for {folder.prefix}{name}")
        for row in await bucket.trash.list():
            await bucket.trash.restore(row.key, row_id=row.id, to=f"rows/{row.id}")
            await bucket.get(f"rows/{row.id}")
