"""A move: a change to several shards that happens whole or not at all.

It records itself, fences its shards, stages what it will add, and decides in that one record. Its record is deleted
only when every shard has finished a commit, so a fence whose move has no record belongs to an abort.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Iterable
from types import TracebackType
from typing import Self, TypeVar

import msgspec

from crushstore.client import Client
from crushstore.errors import CrushstoreError, MethodError, UnavailableError
from crushstore.namespace.codes import Signal, refusal
from crushstore.namespace.holds import ignore
from crushstore.namespace.move_calls import (
    BeginMove,
    DecideMove,
    EndMove,
    Fence,
    FenceShard,
    FinishMove,
    MoveId,
    RenewMove,
    ResolveMove,
    Verdict,
)
from crushstore.namespace.names import REGISTRY
from crushstore.namespace.session import Session
from crushstore.namespace.tuning import Tuning

_T = TypeVar("_T")
_HELP_AFTER_SECONDS = 0.1
_QUEUE_SECONDS = 1.0


async def gather_all(work: Iterable[Awaitable[_T]]) -> list[_T]:
    """Like `asyncio.gather`, but nothing is still running when it raises."""
    results = []
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


async def finish(client: Client, move: MoveId, verdict: Verdict, limit: int) -> None:
    call = FinishMove(move, msgspec.structs.replace(verdict, shards=[]), limit)

    async def finish_shard(shard: str) -> None:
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

    def __init__(self, client: Client, tuning: Tuning) -> None:
        self._client = client
        self._tuning = tuning
        self._since = client.environment.monotonic()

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
        if self.seconds > _HELP_AFTER_SECONDS:
            move = msgspec.msgpack.decode(fenced.detail, type=MoveId)
            await settle(self._client, move, shard, self._tuning.batch_records)


class Move:
    """Leaving the `async with` block without `commit` aborts the move."""

    def __init__(self, session: Session, shards: list[str], *, changes_bucket: bool = False) -> None:
        number = session.client.environment.random.getrandbits(63)
        self.id = MoveId(REGISTRY if changes_bucket else f"moves/{number % 16}", number)
        self._session = session
        self._client = session.client
        self._shards = list(shards)
        self._settled = False
        self._timer: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> Self:
        await self._client.call(
            self.id.home, BeginMove(self.id.number, self._shards, self._session.tuning.stall_seconds)
        )
        self._schedule()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._timer:
            self._timer.cancel()
        if self._settled:
            return
        if error is None or isinstance(error, MethodError):
            await self._decide(Verdict(False, self._shards))
        else:
            self._session.in_background(self._decide(Verdict(False, self._shards)))

    def _schedule(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._session.tuning.stall_seconds / 4, self._renew)

    def _renew(self) -> None:
        ignore(self._client.call(self.id.home, RenewMove(self.id.number)))
        self._schedule()

    async def fence(self, generation: int, fences: dict[str, Fence], *, in_order: bool) -> None:
        """Fence the shards all at once, which is quick, or in order, which may wait for other moves.

        Two moves that each got some of their shards would wait for each other, so the quick way raises `FENCED`.
        """
        self._shards += [shard for shard in fences if shard not in self._shards]
        calls = [(shard, FenceShard(generation, fence)) for shard, fence in sorted(fences.items())]
        if not in_order:
            await gather_all(self._client.call(shard, call) for shard, call in calls)
            return
        patience = Patience(self._client, self._session.tuning)
        for index, (shard, call) in enumerate(calls):
            while True:
                try:
                    await self._client.call(shard, call)
                    break
                except MethodError as error:
                    if error.code != Signal.FENCED:
                        raise
                    await patience.wait(error, shard)
                    # Behind a long move, the fences that this one has would keep everyone else waiting too.
                    if index and patience.seconds > _QUEUE_SECONDS:
                        raise

    async def commit(self, verdict: Verdict | None = None) -> None:
        verdict = msgspec.structs.replace(verdict or Verdict(True), shards=self._shards)
        if not (await self._decide(verdict)).commit:
            raise refusal(Signal.MOVE_OVER, "the move was aborted")

    async def _decide(self, wanted: Verdict) -> Verdict:
        verdict = await self._client.call(self.id.home, DecideMove(self.id.number, wanted))
        self._settled = True
        if not verdict.commit:
            verdict.shards = self._shards
        # It is decided. If this fails, whoever meets a fence finishes it, or else the chore of its home.
        with contextlib.suppress(CrushstoreError):
            await finish(self._client, self.id, verdict, self._session.tuning.batch_records)
        return verdict
