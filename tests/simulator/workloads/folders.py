"""Nested folders that keys only imply: hints, exchanges of prefixes, and the conversion of an older bucket."""

import contextlib
import dataclasses
import itertools
from types import SimpleNamespace
from unittest import mock

from crushstore.namespace.model.codes import Code
from crushstore.namespace.moves import buckets
from osd.methods.shard.chores import survey, tending
from tests.simulator.scheduler import Violation
from tests.simulator.workloads.files import Files

_TOPS = ("d/", "e/")
_SUBFOLDERS = tuple(top + name for top in _TOPS for name in ("p/", "q/"))


class Folders(Files, seeds=25):
    keys = (*(folder + "x" for folder in _SUBFOLDERS), *(top + "y" for top in _TOPS))
    folders = _TOPS
    weights = {"put": 5, "get": 2, "delete": 6, "rename": 2, "rename_folder": 2, "rename_subfolder": 2}  # noqa: RUF012
    weights |= {"exchange": 1, "list": 1, "browse": 4, "look_up": 2, "move_pack": 1, "browse_pack": 1, "convert": 1}

    def __init__(self, cluster):
        super().__init__(cluster)
        options = cluster.plan.options
        large = options.get("large_folder_keys", self.random.choice((1, 1, 2, 100)))
        self.tuning = dataclasses.replace(self.tuning, large_folder_keys=large, shards=options.get("shards", 4))
        self._is_old = self._convert in self._actions and (bool(options) or self.random.random() < 0.5)
        self.patches.enter_context(mock.patch.object(tending, "TUNING", self.tuning))
        self.patches.enter_context(mock.patch.object(survey, "PRUNE_PREFIXES", 2))

    async def set_up(self, client):
        if not self._is_old:
            return await super().set_up(client)
        with mock.patch.object(buckets, "Feature", SimpleNamespace(FOLDERS="not in use")):
            return await super().set_up(client)

    async def _convert(self, namespace, bucket):
        """One step, so that the bucket is half converted for most of the run."""

        def stop(count):
            raise InterruptedError

        with contextlib.suppress(InterruptedError):
            await bucket.convert(stop)

    async def _rename_subfolder(self, namespace, bucket):
        await self._rename(namespace, bucket, _SUBFOLDERS)

    async def _see_folders(self, folders, finding):
        """A folder that is found had a key at some moment. If it is not found, each of its keys was missing at one."""
        history = self._history
        asked = {
            folder: [history.begin(("has", folder), True)]
            + [history.begin(("get", key), True) for key in self.keys if key.startswith(folder)]
            for folder in folders
        }
        try:
            found = await finding
        except BaseException:
            for operation in (each for operations in asked.values() for each in operations):
                history.forget(operation)
            raise
        for folder, (has, *gets) in asked.items():
            for operation in gets if folder in found else [has]:
                history.forget(operation)
            for operation in [has] if folder in found else gets:
                history.end(operation, True if folder in found else Code.NO_SUCH_KEY)

    async def _browse(self, namespace, bucket, parent=None):
        parent = self.random.choice(("", *_TOPS)) if parent is None else parent

        async def find():
            return (await bucket.list(parent, delimiter="/")).prefixes

        await self._see_folders([name for name in _SUBFOLDERS if name.startswith(parent)] if parent else _TOPS, find())

    async def _look_up(self, namespace, bucket):
        folder = self.random.choice(_TOPS + _SUBFOLDERS)

        async def find():
            return [folder] * (await bucket.look_up(folder[:-1]))[2]

        await self._see_folders([folder], find())

    async def _browse_pack(self, namespace, bucket):
        if len(names := (await bucket.list("pack", delimiter="/")).prefixes) != 1:
            raise Violation("listing", f"a folder that only ever moves has the names {names}")

    async def inspect(self, namespace, bucket):
        if self._is_old:
            await bucket.convert()
        for parent in ("", *_TOPS):
            await self._browse(namespace, bucket, parent)
        await self._browse_pack(namespace, bucket)
        versions = (await bucket.list_versions()).versions
        if any(one.key == later.key and later.latest for one, later in itertools.pairwise(versions)):
            raise Violation("listing", f"a key's latest version is not its first: {versions}")
        await super().inspect(namespace, bucket)
