"""The ordered map from addresses to checked values."""

from typing import Any, NamedTuple

from crushstore.packing.frames import inflate
from osd.store.address import CHORE_KEY, name_and_key
from osd.store.checksums import block_sums, checksum_of, covers_address
from osd.store.database import Database, RuinedError
from osd.store.disk import Disk
from osd.store.files import Files

# Address, size, checksum and body.
Row = tuple[bytes, int, int, Any]

_COLUMNS = "SELECT address, size, checksum, body FROM records"
_FORWARD = f"{_COLUMNS} WHERE address >= ? ORDER BY address LIMIT ?"
_BACKWARD = f"{_COLUMNS} WHERE address < ? ORDER BY address DESC LIMIT ?"
_AT = f"{_COLUMNS} WHERE address >= ? ORDER BY address LIMIT 1"
_BEFORE = "SELECT address, size, checksum FROM records WHERE address < ? ORDER BY address DESC LIMIT 1"
_PUT = (
    "INSERT INTO records VALUES (?, ?, ?, ?) "
    "ON CONFLICT DO UPDATE SET size = excluded.size, checksum = excluded.checksum, body = excluded.body"
)


class Mark(NamedTuple):
    """A moment in the life of a store: the last file and the last body that it had by then."""

    file: int
    body: int

    def earliest(self, other: Mark) -> Mark:
        return Mark(min(self.file, other.file), min(self.body, other.body))

    def is_after(self, row: Row) -> bool:
        body = row[3]
        return type(body) is not int or (body <= self.body if body > 0 else -body <= self.file)


class DamagedError(Exception):
    def __init__(self, address: bytes) -> None:
        self.address = address


def _check_address(row: Any) -> None:
    if row is not None and not covers_address(row[2], row[0], row[1]):
        raise RuinedError("the index of its database is damaged")


class Records:
    """A damaged address would hide its record. A search for it ends beside it, so a miss checks both neighbours."""

    def __init__(self, disk: Disk, disk_id: str, dense_bytes: int, file_bytes: int) -> None:
        self.disk = disk
        self.database = Database(disk, disk_id)
        self.files = Files(disk, self.database)
        self._execute = self.database.execute
        self._dense_bytes = dense_bytes
        self._file_bytes = file_bytes
        self._last_body: int = self.database.one("SELECT max(id) FROM bodies") or 0
        self.chores: dict[bytes, bytes] = dict(self._execute("SELECT address, kind FROM chores"))

    def row(self, address: bytes) -> Row | None:
        row: Row | None = self._execute(_AT, (address,)).get
        _check_address(row)
        if row is not None and row[0] == address:
            return row
        _check_address(self._execute(_BEFORE, (address,)).get)
        return None

    def get(self, address: bytes) -> bytes | None:
        row = self.row(address)
        return None if row is None else self.value(row)

    def _between(self, start: bytes, end: bytes, limit: int, reverse: bool) -> list[Row]:
        """The rows on both sides are checked. Those returned are not yet."""
        _check_address(self._execute(_AT, (end,)).get if reverse else self._execute(_BEFORE, (start,)).get)
        found = []
        for row in self._execute(_BACKWARD, (end, limit)) if reverse else self._execute(_FORWARD, (start, limit)):
            if type(address := row[0]) is not bytes or not start <= address < end:
                self._execute("")  # Ends the statement, which would otherwise hold up a checkpoint.
                _check_address(row)
                break
            found.append(row)
        return found

    def rows(self, start: bytes, end: bytes, limit: int, reverse: bool = False) -> list[Row]:
        found = self._between(start, end, limit, reverse)
        for row in found:
            _check_address(row)
        return found

    def items(self, start: bytes, end: bytes, limit: int, reverse: bool, skip: int) -> list[tuple[bytes, bytes]]:
        """Each address without its first `skip` bytes, and its value. A sound value vouches for its address too."""
        return [
            (address[skip:], body)
            if type(body) is bytes and size == len(body) and checksum_of(address, size, body) == checksum
            else (address[skip:], self._checked_value((address, size, checksum, body)))
            for address, size, checksum, body in self._between(start, end, limit, reverse)
        ]

    def _checked_value(self, row: Row) -> bytes:
        _check_address(row)
        return self.value(row)

    def value(self, row: Row, start: int = 0, end: int | None = None) -> bytes:
        address, size, checksum, body = row
        if type(body) is int:
            if body < 0:
                end = size if end is None else min(end, size)
                if (part := self.files.read(-body, address, size, checksum, min(start, end), end)) is None:
                    raise DamagedError(address)
                return part
            body = self._execute("SELECT value FROM bodies WHERE id = ?", (body,)).get
            if type(body) is bytes and len(body) < size:
                body = inflate(body, size)
        if type(body) is not bytes or checksum_of(address, size, body) != checksum:
            raise DamagedError(address)
        return body[start:end]

    def write(self, address: bytes, value: bytes | memoryview | None, cold: bool = False) -> None:
        """Put a value, or delete the record if it is None. A `cold` one is not likely to be read here soon."""
        change = self.database.change
        if address[-1] == CHORE_KEY[0] and name_and_key(address)[1] == CHORE_KEY:
            self._note_chore(address, value)
        if value is None:
            change("DELETE FROM records WHERE address = ?", (address,))
            return
        size = len(value)
        body: Any = value
        if size > self._file_bytes:
            sums = block_sums(value)
            body, value = -self.files.add(value, sums, cold), sums
        elif size > self._dense_bytes:
            body = self._last_body = self._last_body + 1
            change("INSERT INTO bodies VALUES (?, ?)", (body, value))
        change(_PUT, (address, size, checksum_of(address, size, value), body))

    def mark_lost(self, address: bytes, size: int, checksum: int) -> None:
        """Record that a value exists and cannot be read. If we hold that very value, it stays."""
        row = self.row(address)
        if row is None or row[2] != checksum:
            self.database.change(_PUT, (address, size, checksum, None))

    def _note_chore(self, address: bytes, kind: bytes | memoryview | None) -> None:
        if kind is None:
            self.chores.pop(address, None)
            self.database.change("DELETE FROM chores WHERE address = ?", (address,))
        else:
            self.chores[address] = bytes(kind)
            self.database.change("REPLACE INTO chores VALUES (?, ?)", (address, kind))

    def mark(self) -> Mark:
        return Mark(self.files.last, self._last_body)

    def used_bytes(self) -> int:
        return self.database.used_bytes() + self.files.used_bytes
