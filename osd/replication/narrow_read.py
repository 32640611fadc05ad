"""A read that notes whether it met a change that some member may not have yet.

One that met none saw just what it would have seen before those changes, so its reply does not wait for them.
"""

from osd.replication.transaction import Transaction


class NarrowRead(Transaction):
    __slots__ = ("_unsettled", "met_unsettled")

    def watch(self, unsettled: list[bytes], remembered: tuple[bytes, ...]) -> None:
        """`unsettled` are the addresses of those changes, and `remembered` the keys that it knows without reading."""
        prefix = self._prefix
        self._unsettled = [address[len(prefix) :] for address in unsettled if address.startswith(prefix)]
        self.met_unsettled = any([key.startswith(remembered) for key in self._unsettled])

    def _note_range(self, start: bytes, end: bytes) -> None:
        self.met_unsettled |= any([start <= key < end for key in self._unsettled])

    def get(self, key: bytes) -> bytes | None:
        self.met_unsettled |= key in self._unsettled
        return super().get(key)

    def read(self, key: bytes, offset: int, length: int) -> bytes | None:
        self.met_unsettled |= key in self._unsettled
        return super().read(key, offset, length)

    def size(self, key: bytes) -> int | None:
        self.met_unsettled |= key in self._unsettled
        return super().size(key)

    def scan(self, start: bytes, end: bytes, limit: int, *, reverse: bool = False) -> list[tuple[bytes, bytes]]:
        self._note_range(start, end)
        return super().scan(start, end, limit, reverse=reverse)

    def sizes(self, start: bytes, end: bytes, limit: int, *, reverse: bool = False) -> list[tuple[bytes, int]]:
        self._note_range(start, end)
        return super().sizes(start, end, limit, reverse=reverse)
