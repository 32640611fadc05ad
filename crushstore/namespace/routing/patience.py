"""Waiting for another client's move, and finishing it if that client is gone."""

import asyncio

import msgspec

from crushstore.client import Client
from crushstore.errors import MethodError, UnavailableError
from crushstore.namespace.calls.moves import (
    EndMove,
    FinishMove,
    MoveId,
    ResolveMove,
    Verdict,
)
from crushstore.namespace.model.codes import Signal
from crushstore.namespace.routing.session import Session
from crushstore.tasks import gather_all, ignore

_HELP_AFTER_SECONDS = 0.1


async def finish(client: Client, move: MoveId, verdict: Verdict, limit: int) -> None:
    async def finish_shard(shard: str) -> None:
        parcels = {shard: verdict.parcels[shard]} if shard in verdict.parcels else {}
        call = FinishMove(move, msgspec.structs.replace(verdict, shards=[], parcels=parcels), limit)
        try:
            while not await client.call(shard, call):
                pass
        except MethodError as error:
            if error.code != Signal.NO_SHARD:
                raise

    await gather_all(finish_shard(shard) for shard in verdict.shards)
    ignore(client.call(move.home, EndMove(move.number)))


async def settle(client: Client, move: MoveId, met_at: str | None, limit: int) -> None:
    """Finish someone else's move if it is decided, and abort it if it has stalled."""
    verdict = await client.call(move.home, ResolveMove(move.number))
    if verdict:
        if met_at and met_at not in verdict.shards:
            verdict.shards.append(met_at)
        await finish(client, move, verdict, limit)


class Patience:
    """One call's wait for other moves to get out of its way."""

    def __init__(self, session: Session) -> None:
        self._client = session.client
        self._tuning = session.tuning
        self._helping = session.helping
        self._since = self._client.environment.monotonic()

    @property
    def seconds(self) -> float:
        return self._client.environment.monotonic() - self._since

    def check(self) -> None:
        if self.seconds > self._tuning.fence_seconds:
            raise UnavailableError(
                f"a rename or a change to the bucket kept this call waiting for {self.seconds:.0f} s. Try again later"
            )

    async def pause(self) -> None:
        self.check()
        await asyncio.sleep(min(0.25, 0.002 + self.seconds / 3) * self._client.environment.random.uniform(0.5, 1))

    async def wait(self, fenced: MethodError, shard: str | None) -> None:
        await self.pause()
        move = msgspec.msgpack.decode(fenced.detail, type=MoveId)
        # One helper for each client: a thousand waiting calls must not each send the shards the move's work.
        if self.seconds > _HELP_AFTER_SECONDS and move not in self._helping:
            self._helping.add(move)
            try:
                await settle(self._client, move, shard, self._tuning.batch_records)
            finally:
                self._helping.remove(move)
