"""The edits of `edits`, by logged-in clients whose gateways die before and after each kind of ask."""

from types import SimpleNamespace

from crushstore.remote import asks
from crushstore.remote.line import Line
from crushstore.remote.namespace import connect_by
from crushstore.remote.wire import LostError
from crushstore.visits import Visitors
from crushstore.visits.local import LocalChannel
from tests.simulator.workloads.edits import Edits

ORIGIN = SimpleNamespace(headers={}, address="192.0.2.1", secure=True)


class Mortal(LocalChannel):
    def __init__(self, visit, on_lost, random, chance):
        super().__init__(visit)
        self._on_lost, self._random, self._chance = on_lost, random, chance

    def _may_die(self, ask):
        if self.is_open and not isinstance(ask, asks.Greet | asks.Beat) and self._random.random() < self._chance:
            self.close()
            self._on_lost()
        if not self.is_open:
            raise LostError("ended")

    def release(self, handle):
        if self.is_open:
            self._visit.handles.drop(handle)

    async def answer(self, ask):
        self._may_die(ask)
        try:
            return await super().answer(ask)
        finally:
            self._may_die(ask)


class Logins(Edits, seeds=20):
    async def act(self, namespace, bucket):
        visitors, admin = Visitors(namespace), await namespace.users.admin()

        async def opener(on_lost):
            return Mortal(visitors.admit(ORIGIN, admin), on_lost, self.random, self.random.choice((0.05, 0.3)))

        action = self.random.choice(self._actions)
        async with await connect_by(Line("the gateway", opener, "mount")) as remote:
            if action != self._prune:
                bucket = await remote.bucket(bucket.name)
            await action(bucket, self.random.choice(list(self._first)))
