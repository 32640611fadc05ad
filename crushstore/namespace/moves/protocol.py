"""A move: a change to several shards that happens whole or not at all.

It records itself, fences its shards, stages what it will add, and decides in that one record. Its record is deleted
only when every shard has finished a commit, so a fence whose move has no record belongs to an abort.
"""

import asyncio
import contextlib
from types import TracebackType
from typing import Self

import msgspec

from crushstore.errors import CrushstoreError, MethodError
from crushstore.namespace.calls.moves import (
    BeginMove,
    DecideMove,
    Fence,
    FenceShard,
    MoveId,
    Parcel,
    RenewMove,
    StageParcels,
    Verdict,
)
from crushstore.namespace.model.codes import Signal, refusal
from crushstore.namespace.model.objects import REGISTRY
from crushstore.namespace.routing.patience import Patience, finish, settle
from crushstore.namespace.routing.session import Begun, Session, Table
from crushstore.namespace.routing.viewing import read_only
from crushstore.tasks import gather_all, ignore

_QUEUE_SECONDS = 1.0


class Move:
    """Leaving the `async with` block without `commit` aborts the move."""

    def __init__(self, session: Session, shards: list[str], *, changes_bucket: bool = False) -> None:
        self._session = session
        self._client = session.client
        self._shards = list(shards)
        self._changes_bucket = changes_bucket
        self._parcels: dict[str, list[Parcel]] = {}
        self._parcel_bytes = 0
        self._in_a_series = False
        self._settled = False
        self._waits = True
        self._timer: asyncio.TimerHandle | None = None

    def _begin(self, shards: list[str]) -> Begun:
        number = self._client.environment.random.getrandbits(63)
        move = MoveId(REGISTRY if self._changes_bucket else f"moves/{number % 16}", number)
        recorded = self._client.call(move.home, BeginMove(number, shards, self._session.tuning.stall_seconds))
        ignore(recorded)
        return Begun(move, recorded, self._client.environment.monotonic())

    async def __aenter__(self) -> Self:
        session, begun = self._session, None
        recent = self._client.environment.monotonic() - session.tuning.stall_seconds / 4
        while session.spare_moves and not self._changes_bucket and not begun:
            spare = session.spare_moves.pop()
            begun = spare if spare.at > recent else None
        self._in_a_series = not self._changes_bucket and session.last_move_at > recent
        begun = begun or self._begin(self._shards)
        self.id = begun.move
        await begun.recorded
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

    async def fence(self, table: Table, fences: dict[str, Fence], *, in_order: bool) -> None:
        """Fence the shards all at once, which is quick, or in order, which may wait for other moves.

        Two moves that each got some of their shards would wait for each other, so the quick way raises `FENCED`.
        """
        if table.info.viewed:
            raise read_only(table.info)
        self._shards += [shard for shard in fences if shard not in self._shards]
        calls = [(shard, FenceShard(table.stamps[shard], fence)) for shard, fence in sorted(fences.items())]
        if not in_order:
            await gather_all(self._client.call(shard, call) for shard, call in calls)
            return
        patience = Patience(self._session)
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

    async def stage(self, batches: dict[str, list[Parcel]]) -> None:
        """Hand parcels to their shards or, while they are few and have no new chunks, to the verdict."""
        parcels = [parcel for batch in batches.values() for parcel in batch]
        self._parcel_bytes += len(msgspec.msgpack.encode(parcels)) if parcels else 0
        if self._parcel_bytes > self._session.tuning.verdict_bytes or any(parcel.copied for parcel in parcels):
            await gather_all(self._client.call(shard, StageParcels(self.id, batch)) for shard, batch in batches.items())
            return
        for shard, batch in batches.items():
            self._parcels.setdefault(shard, []).extend(batch)

    async def commit(self, verdict: Verdict | None = None, *, wait: bool = True) -> None:
        """Unless it is to `wait`, it returns at the decision. Its fences keep everyone from seeing it unfinished."""
        self._waits = wait
        verdict = msgspec.structs.replace(verdict or Verdict(True), shards=self._shards, parcels=self._parcels)
        if self._in_a_series:
            # The next move's record is synced with this decision. If none comes, its home's chore aborts it.
            self._session.spare_moves.append(self._begin([]))
        if not await self._decide(verdict):
            raise refusal(Signal.MOVE_OVER, "the move was aborted")

    async def _decide(self, verdict: Verdict) -> bool:
        commits = await self._client.call(self.id.home, DecideMove(self.id.number, verdict))
        self._settled = True
        self._session.last_move_at = self._client.environment.monotonic()
        # It is decided. If this fails, whoever meets a fence finishes it, or else the chore of its home.
        with contextlib.suppress(CrushstoreError):
            limit = self._session.tuning.batch_records
            if commits and not verdict.commit:
                # Our commit was recorded although we never heard so. Only the record's verdict may reach a shard.
                await settle(self._client, self.id, None, limit)
            elif commits and not self._waits:
                self._session.in_background(finish(self._client, self.id, verdict, limit))
            else:
                await finish(self._client, self.id, verdict if commits else Verdict(False, self._shards), limit)
        return commits
