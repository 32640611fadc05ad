"""An open file's locks: taken in its head, and kept alive by a hold. With no head, they hold only here."""

from collections.abc import Iterable

import msgspec

from crushstore.errors import MethodError
from crushstore.namespace.calls.editing import LockFile
from crushstore.namespace.editing.draft import Draft
from crushstore.namespace.model.codes import Code
from crushstore.namespace.model.file.locks import blocking_lock, with_lock
from crushstore.namespace.model.records import Lock
from crushstore.namespace.routing.holds import Hold, are_held


class Locking:
    def __init__(self, draft: Draft) -> None:
        self.locks: tuple[Lock, ...] = ()
        self._draft = draft
        self._session = draft.session.new_id()
        self._hold: Hold | None = None

    @property
    def session(self) -> int:
        """What a flush must find among the head's locks, or 0."""
        return self._session if self.locks else 0

    def own(self, lock: Lock) -> Lock:
        return msgspec.structs.replace(lock, session=self._session)

    def keep(self, locks: tuple[Lock, ...]) -> None:
        self.locks = locks
        if not locks and self._hold:
            self._hold.release()
            self._hold = None

    async def take_over(self, session: int, locks: Iterable[Lock]) -> None:
        self._session = session
        self.locks = tuple(map(self.own, locks))
        if self.locks:
            self._hold = await self._draft.session.holds.take_for_locks(session)

    async def _is_alive(self, lock: Lock) -> bool:
        if lock.session == self._session:
            return lock in self.locks
        session = self._draft.session
        return (await are_held(session.client, [(lock.session, 0, 0)], session.tuning.lock_seconds))[0]

    async def find_blocker(self, lock: Lock) -> Lock | None:
        for other in (await self._draft.anchor.head()).locks:
            if blocking_lock([other], lock) and await self._is_alive(other):
                return other
        return None

    async def acquire(self, lock: Lock) -> Lock | None:
        """Take the lock, or return one that is in its way."""
        try:
            if blocker := await self._acquire(lock):
                return blocker
            self.locks = with_lock(self.locks, lock, release=False)
            return None
        finally:
            self.keep(self.locks)

    async def _acquire(self, lock: Lock) -> Lock | None:
        draft = self._draft
        self._hold = self._hold or await draft.session.holds.take_for_locks(self._session)
        # With no lock here, any of this session's at the shard were left by a call that got no answer.
        expired = [] if self.locks else [self._session]
        while True:
            try:
                await draft.call_for_head(LockFile(0, b"", draft.head.file_id, lock, False, bool(self.locks), expired))
                return None
            except MethodError as error:
                if error.code != Code.LOCKED:
                    raise
                blocker = msgspec.msgpack.decode(error.detail, type=Lock)
            if blocker.session == self._session or await self._is_alive(blocker):
                return blocker
            expired.append(blocker.session)

    async def publish(self) -> None:
        """The file has gained a head. Should another have locked it first, flushes fail as if the locks had expired."""
        locks, self.locks = self.locks, ()
        try:
            for lock in locks:
                await self.acquire(lock)
        finally:
            self.locks = locks

    async def release(self, lock: Lock) -> None:
        try:
            await self._draft.anchor.call(LockFile(0, b"", self._draft.head.file_id, lock, True, False))
        except MethodError as error:
            if error.code != Code.STALE:
                raise
