"""Takes a call to its shard, past fences, old settings, missing hints and quota counts."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import cast

import msgspec

from crushstore.client import Client
from crushstore.errors import MethodError
from crushstore.namespace.calls.files import KeyCall, ReserveBlob, ShardCall
from crushstore.namespace.calls.folders import AddHint, RedeemTicket, ReleaseBlob, Ticket, WakeShard
from crushstore.namespace.calls.usage import GetUsage
from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.bucket_records import BucketInfo
from crushstore.namespace.model.codes import Code, Signal, refusal
from crushstore.namespace.model.records import Usage
from crushstore.namespace.routing.patience import Patience
from crushstore.namespace.routing.quota import share_room
from crushstore.namespace.routing.session import Session, Table
from crushstore.namespace.routing.viewing import Viewer, read_only
from crushstore.tasks import gather_all, ignore

Guard = Callable[[BucketInfo], object]
_SIGNALS = frozenset(signal.value for signal in Signal if signal is not Signal.LINKED)


class Route:
    __slots__ = ("actor", "client", "guard", "session", "table")

    def __init__(self, session: Session, table: Table, guard: Guard | None = None, actor: Actor | None = None) -> None:
        self.session = session
        self.client = session.client
        if snapshot := table.info.viewed:
            self.client = cast(Client, Viewer(session.client, table.info, snapshot))
        self.table = table
        self.guard = guard
        self.actor = actor or session.actor

    @property
    def info(self) -> BucketInfo:
        return self.table.info

    async def refresh(self) -> None:
        """Take the bucket's settings from the registry."""
        self._use(await self.session.look_up(self.info.name))

    def require_writable(self) -> None:
        if self.info.viewed:
            raise read_only(self.info)

    def _use(self, table: Table) -> None:
        if self.info.viewed:
            table = table.as_of(cast(Viewer, self.client).follow(table.info))
        if table is not self.table:
            # The guard goes first: a handle that it refuses must not be left with settings that the shards accept.
            if self.guard:
                self.guard(table.info)
            self.table = table

    def shard_of(self, key: bytes) -> str:
        return self.table.shard_of(key)

    async def call[Result](self, call: KeyCall[Result]) -> Result:
        patience, has_queued = None, False
        counting: asyncio.Lock | None = None
        if call.effect != "read":
            call.actor = self.actor
        while True:
            table = self.table
            shard = table.shard_of(call.key)
            call.generation = table.stamps[shard]
            try:
                return await self.client.call(shard, call)
            except MethodError as error:
                if error.code not in _SIGNALS and not self._is_reserved_elsewhere(error, table, call.key):
                    raise
                signal = error
            finally:
                if counting:
                    counting.release()
                    counting = None
            patience = patience or Patience(self.session)
            if signal.code == Code.UPLOAD_EXPIRED:
                await self._reserve_again(call.key, signal.detail)
                continue
            if signal.code != Signal.COUNT_USAGE:
                await self._overcome(signal, shard, table, patience)
                continue
            patience.check()
            if table.counting.locked() and not has_queued:
                # The count that is under way will most likely leave room for this call too.
                async with table.counting:
                    has_queued = True
                continue
            # The lock is kept until the call has been tried again, so that the next count does not take its room.
            await table.counting.acquire()
            try:
                await self._make_room(int(signal.detail), call.key, patience)
            except BaseException:
                table.counting.release()
                raise
            counting = table.counting

    def _is_reserved_elsewhere(self, error: MethodError, table: Table, key: bytes) -> bool:
        reservation = self.session.reservations.get(error.detail) if error.code == Code.UPLOAD_EXPIRED else None
        return reservation is not None and reservation.place != table.places.of_path(key)

    async def _reserve_again(self, key: bytes, blob: bytes) -> None:
        """The key's place has changed under a writer. Its chunks are whole only if the old reservation still stands."""
        reservation = self.session.reservations.pop(blob)
        old = reservation.place
        place = await self.call(ReserveBlob(0, key, blob, reservation.count, 0, False))
        reservation.place = old if place is None else place
        if reservation.place == old:
            raise refusal(Code.UPLOAD_EXPIRED, "the file's folder was renamed twice while it was written. Write again")
        await self.retrying(lambda table, _: self.call_shard(table, table.shard_at(old), ReleaseBlob(0, old, blob)))
        self.session.reservations[blob] = reservation

    async def call_shard[Result](self, table: Table, shard: str, call: ShardCall[Result]) -> Result:
        """Call one shard of `table`, waiting out fences. Use it under `retrying`, which handles a newer table."""
        call.generation = table.stamps[shard]
        patience = None
        while True:
            try:
                return await self.client.call(shard, call)
            except MethodError as error:
                if error.code != Signal.FENCED:
                    raise
                patience = patience or Patience(self.session)
                await patience.wait(error, shard)

    async def read_shards[Result](self, table: Table, calls: Mapping[str, ShardCall[Result]]) -> list[Result]:
        """`call_shard` on many at once. It makes no task for each, and waits out fences one after another."""
        for shard, call in calls.items():
            call.generation = table.stamps[shard]
        answers = await asyncio.gather(
            *map(self.client.call, calls, calls.values(), strict=True), return_exceptions=True
        )
        results = []
        for shard, answer in zip(calls, answers, strict=True):
            if isinstance(answer, MethodError) and answer.code == Signal.FENCED:
                answer = await self.call_shard(table, shard, calls[shard])
            if isinstance(answer, BaseException):
                raise answer
            results.append(answer)
        return results

    async def retrying[T](self, attempt: Callable[[Table, bool], Awaitable[T]]) -> T:
        """Run work that spans shards until no signal stops it. It is told whether it has been tried before."""
        patience = None
        while True:
            table = self.table
            try:
                return await attempt(table, patience is not None)
            except MethodError as error:
                if error.code not in _SIGNALS:
                    raise
                patience = patience or Patience(self.session)
                await self._overcome(error, None, table, patience)

    async def _overcome(self, signal: MethodError, shard: str | None, table: Table, patience: Patience) -> None:
        if signal.code == Signal.FENCED:
            await patience.wait(signal, shard)
        elif signal.code == Signal.OTHER_GENERATION:
            info = msgspec.msgpack.decode(signal.detail, type=BucketInfo)
            if info.generation < table.generation:
                await patience.pause()
            self._use(self.session.adopt(info))
            if shard is None and info.generation == table.generation:
                await self.refresh()  # The shard has split, and knows nothing of the others that have.
        elif signal.code == Signal.UNHINTED:
            await self._hint(msgspec.msgpack.decode(signal.detail, type=Ticket), patience)
        elif signal.code == Signal.BUSY:
            ignore(self.client.call(signal.detail.decode(), WakeShard()))
        elif signal.code == Signal.NO_SHARD:
            await self.refresh()
            if self.info.id == table.info.id:
                raise refusal(
                    Code.MISSING_SHARD,
                    f"a shard of the bucket {self.info.name} was lost with its placement group. See: crushstore status",
                )
        else:
            await patience.pause()

    async def _hint(self, first: Ticket, patience: Patience) -> None:
        """Hint a folder and, from the top down, each above it that lacks a hint. `routing/hints.py` has the rest."""
        tickets = [first]
        while tickets:
            patience.check()
            table, folder = self.table, tickets[-1].folder
            shard = table.shard_of(folder)
            try:
                await self.client.call(shard, AddHint(table.stamps[shard], folder))
            except MethodError as error:
                if error.code == Signal.UNHINTED:
                    tickets.append(msgspec.msgpack.decode(error.detail, type=Ticket))
                elif error.code in _SIGNALS:
                    await self._overcome(error, shard, table, patience)
                else:
                    raise
            else:
                # The next call follows this one to that shard. If it gets there first, it is only refused again.
                ticket = tickets.pop()
                ignore(self.client.call(ticket.shard, RedeemTicket(ticket)))

    async def shard_usage(self, table: Table) -> list[Usage]:
        return await gather_all(self.call_shard(table, shard, GetUsage(0)) for shard in table.names)

    async def _make_room(self, needed: int, key: bytes, patience: Patience) -> None:
        if not await self.retrying(lambda table, _: share_room(self, table, needed, self.shard_of(key))):
            await patience.pause()
