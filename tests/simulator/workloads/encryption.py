"""Edits while the bucket's default is turned on and the keys are rotated. No disk may get a byte in the clear."""

import asyncio
import contextlib
from unittest import mock

from crushstore.encryption import admin
from crushstore.encryption.keys import KEY_MISSING
from crushstore.errors import CrushstoreError
from tests.simulator.disk import SimulatedDisk
from tests.simulator.scheduler import Violation
from tests.simulator.workloads.edits import Edits

_MARK = b"\xfeCLEAR\xfe"


class Encryption(Edits, seeds=15):
    def __init__(self, cluster):
        super().__init__(cluster)
        self._chances = {"encrypt": 0.2, "rotate": 0.1, "copy": 0.2} | cluster.plan.options.get("chances", {})
        self._default_is_on = False
        self._bound = set()  # The tasks whose present action began after that.
        self._leaked = False
        self._copies = {}
        self._watch("write_file", lambda disk, number, *_: disk.files[number])
        self._watch("sync_database", lambda disk: disk.synced_image)

    def _watch(self, name, written):
        real = getattr(SimulatedDisk, name)

        def watched(*arguments):
            real(*arguments)
            self._leaked |= _MARK in written(*arguments)

        self.patches.enter_context(mock.patch.object(SimulatedDisk, name, watched))

    async def set_up(self, client):
        await admin.start_keyring(client, self.random.randbytes(32))
        await admin.add_key(client, "named")
        await super().set_up(client)

    def new_bytes(self, size):
        data = self.random.randbytes(size)
        return data[:3] + _MARK + data[10:] if asyncio.current_task() in self._bound else data

    def excuses(self, error):
        return error.code == KEY_MISSING or super().excuses(error)

    async def act(self, namespace, bucket):
        if self._default_is_on:
            self._bound.add(asyncio.current_task())
        if self.random.random() < self._chances["encrypt"] / (1 + 4 * self._default_is_on):
            await bucket.encrypt(self.random.choice(("", "named")))
            self._default_is_on = True
        elif self.random.random() < self._chances["rotate"]:
            with contextlib.suppress(CrushstoreError):
                await admin.rotate(namespace.client)
        elif self.random.random() < self._chances["copy"]:
            await self._put_and_copy(bucket)
        else:
            await super().act(namespace, bucket)

    async def _put_and_copy(self, bucket):
        key, data = f"new{next(self.world.order)}", self.new_bytes(self.random.choice((20, 300)))
        await bucket.put(key, data)
        self._copies[key] = data
        await bucket.copy_from(await bucket.open(key), f"{key}.copy")
        self._copies[f"{key}.copy"] = data

    async def inspect(self, namespace, bucket):
        if self._leaked:
            raise Violation("clear", "a disk got bytes in the clear after the bucket's default was set")
        for key, data in self._copies.items():
            if await bucket.get(key) != data:
                raise Violation("durability", f"{key} has other bytes")
        await super().inspect(namespace, bucket)
