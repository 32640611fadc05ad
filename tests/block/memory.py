"""The real methods on objects in memory, behind what looks like a client. Fast, and every step is the test's."""

import asyncio
import time
from random import Random
from types import SimpleNamespace

import msgspec
from sortedcontainers import SortedDict

import osd.methods.images  # noqa: F401
from crushstore.client.client import _result_decoder
from crushstore.errors import DAMAGED, MethodError
from crushstore.placement.features import KNOWN_FEATURES
from osd.methods.dispatch import CHORE_KEY, METHODS


class MemoryObject:
    features = KNOWN_FEATURES
    loss_epoch = 0
    since = 0.0

    def __init__(self, name):
        self.name = name
        self.records = SortedDict()
        self.memory = {}
        self.serving_seconds = 0.0
        self.time_ns = 0
        self.undo = []
        self.failing = False

    def get(self, key):
        return self.records.get(key)

    def read(self, key, offset, length):
        return self.records[key][offset : offset + length] if key in self.records else None

    def size(self, key):
        if self.failing:
            raise MethodError(DAMAGED)
        return len(self.records[key]) if key in self.records else None

    def scan(self, start, end, limit):
        first = self.records.bisect_left(start)
        keys = self.records.islice(first, min(first + limit, self.records.bisect_left(min(end, CHORE_KEY))))
        return [(key, self.records[key]) for key in keys]

    def sizes(self, start, end, limit):
        return [(key, len(value)) for key, value in self.scan(start, end, limit)]

    def put(self, key, value):
        self.undo.append((key, self.records.get(key)))
        self.records[key] = bytes(value)

    def delete(self, key):
        self.undo.append((key, self.records.pop(key, None)))


class MemoryClient:
    id = 1

    def __init__(self, seed=0):
        self.environment = SimpleNamespace(random=Random(seed), host="memory", monotonic=time.monotonic)
        self.map = SimpleNamespace(features=KNOWN_FEATURES, epoch=1, pg_bits=0, reborn={})
        self.objects = {}
        self.skipped_seconds = 0.0
        self.delays = lambda call: False
        self.delayed = []

    def call(self, name, call, seconds=None):
        future = asyncio.get_running_loop().create_future()
        if self.delays(call):
            self.delayed.append((name, call, future))
        else:
            self._run(name, call, future)
        return future

    def deliver(self):
        self.delays = lambda call: False
        while self.delayed:
            self._run(*self.delayed.pop(0))

    def _run(self, name, call, future):
        stored = self.objects.get(name) or self.objects.setdefault(name, MemoryObject(name))
        stored.undo, stored.serving_seconds = [], time.monotonic() + self.skipped_seconds - stored.since
        stored.features = self.map.features
        call_type, decoder, handler = METHODS[type(call).__name__]
        try:
            result = handler(stored, decoder.decode(msgspec.msgpack.encode(call)))
        except MethodError as error:
            for key, value in reversed(stored.undo):
                stored.records.pop(key, None) if value is None else stored.records.update({key: value})
            future.set_exception(error)
        else:
            assert call.effect != "read" or not stored.undo
            future.set_result(_result_decoder(call_type)(msgspec.msgpack.encode(result)))

    def lose(self, *names, left=None):
        """Their PGs are given up. `left` has the records of an old copy that a new primary happened to hold."""
        self.map.epoch += 1
        self.map.reborn[0] = self.map.epoch
        for name in names:
            stored = self.objects[name] = MemoryObject(name)
            stored.loss_epoch, stored.since = self.map.epoch, time.monotonic() + self.skipped_seconds
            stored.records.update((left or {}).get(name, {}))

    def stripes(self):
        return [stored for name, stored in self.objects.items() if "image/" in name and stored.records]

    def stored_bytes(self):
        return sum(len(value) for one in self.stripes() for key, value in one.records.items() if key[:1] == b"p")

    def record_count(self):
        return sum(len(stored.records) for stored in self.stripes())
