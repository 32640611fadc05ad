"""Finds an open file's head by its id, under whichever key a rename or a hard link has given it."""

from crushstore.errors import MethodError
from crushstore.namespace.calls.editing import FlushFile
from crushstore.namespace.calls.files import GetFile, GetHead, KeyCall, UpdateHead
from crushstore.namespace.model.codes import Code, Signal, refusal
from crushstore.namespace.model.names import shared_key
from crushstore.namespace.model.records import Found, Head
from crushstore.namespace.routing.route import Route


def _stale() -> MethodError:
    return refusal(Code.STALE, "the open file was replaced, renamed or deleted")


class Anchor:
    __slots__ = ("file_id", "key", "name", "route")

    def __init__(self, route: Route, key: bytes, head: Head) -> None:
        self.route = route
        self.file_id = head.file_id
        self.name = key
        self.key = shared_key(head.file_id) if head.links else key

    def share(self) -> None:
        """From now on, go to the head that the names of a hard-linked file share."""
        self.key = shared_key(self.file_id)

    async def call[Result](self, call: KeyCall[Result]) -> Result:
        """A flush that finds the head moved raises `LINKED`, since its chunks were reserved for the old key."""
        call.key = self.key
        if isinstance(call, UpdateHead) and not self.key[0]:
            call.name = self.name
        try:
            return await self.route.call(call)
        except MethodError as error:
            if error.code == Code.NO_SUCH_KEY:
                raise _stale() from None
            if error.code == Signal.LINKED:
                self.share()
                if not isinstance(call, FlushFile):
                    return await self.call(call)
            raise

    def _is_pointer(self, head: Head) -> bool:
        if head.file_id != self.file_id:
            raise _stale()
        if head.link:
            self.share()
        return bool(head.link)

    async def file(self) -> Found:
        while self._is_pointer((found := await self.call(GetFile(0, b""))).head):
            pass
        return found

    async def head(self) -> Head:
        while self._is_pointer(head := await self.call(GetHead(0, b""))):
            pass
        return head
