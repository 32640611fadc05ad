"""Which values of this OSD are cold, and compressing the small ones in place."""

import msgspec

from crushstore.packing import frames
from osd.replication.context import Context
from osd.store.records import Mark

_MARKS_IN_A_PERIOD = 8
_PAGE_BODIES = 256
_STEP_BYTES = 1 << 20


class _Ages(msgspec.Struct, array_like=True):
    cold: Mark
    cooling: list[tuple[int, Mark]]  # Each with the time by which all before it was written.


class Cold:
    """Values carry no time. They are numbered in order, so a few marks in time tell their age."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._records = context.records
        self._database = context.records.database
        try:
            self._ages = msgspec.msgpack.decode(self._database.fact("ages"), type=_Ages)
            self._compressed = int(self._database.fact("compressed_bodies") or 0)
        except msgspec.DecodeError, TypeError, ValueError:  # They only say when to pack, so damage costs no data.
            self._ages, self._compressed = _Ages(Mark(0, 0), []), 0
        # The ids of the newest bodies are used again if those were deleted before a restart.
        newest = self._records.mark()
        self._compressed = min(self._compressed, newest.body)
        self._ages.cold = self._ages.cold.earliest(newest)
        self._ages.cooling = [(at, mark.earliest(newest)) for at, mark in self._ages.cooling]

    @property
    def mark(self) -> Mark:
        return self._ages.cold

    def age(self, at_once: bool = False) -> None:
        ages, newest, now = self._ages, self._records.mark(), self._context.time_ns()
        period = 0 if at_once else self._context.map.settings.pack_after_seconds * 10**9
        before = ages.cold, len(ages.cooling)
        last_at, last = ages.cooling[-1] if ages.cooling else (0, ages.cold)
        if newest != last and abs(now - last_at) >= period // _MARKS_IN_A_PERIOD:
            ages.cooling.append((now, newest))
        while ages.cooling and abs(now - ages.cooling[0][0]) >= period:
            ages.cold = ages.cooling.pop(0)[1]
        if before != (ages.cold, len(ages.cooling)):
            self._database.set_fact("ages", msgspec.msgpack.encode(ages))

    @property
    def has_small_values(self) -> bool:
        return self._compressed < self._ages.cold.body

    def compress_small_values(self) -> None:
        """One step. A record's checksum is of its value as it was put, so copies compare alike in either form."""
        database, read_bytes, done = self._database, 0, self._ages.cold.body
        sizes = database.execute(
            "SELECT id, length(value) FROM bodies WHERE id > ? AND id <= ? ORDER BY id LIMIT ?",
            (self._compressed, done, _PAGE_BODIES),
        ).fetchall()
        smaller = {}
        for body, size in sizes:
            value, done = database.one("SELECT value FROM bodies WHERE id = ?", body), body
            if type(value) is bytes and (frame := frames.deflate(value)):
                smaller[body] = frame
                self._context.counters["small_bytes_saved"] += size - len(frame)
            if (read_bytes := read_bytes + (size or 0)) >= _STEP_BYTES:
                break
        # SQLite frees pages when rows go, and not when they shrink.
        for body in smaller:
            database.change("DELETE FROM bodies WHERE id = ?", (body,))
        for row in smaller.items():
            database.change("INSERT INTO bodies VALUES (?, ?)", row)
        self._compressed = done
        database.set_fact("compressed_bodies", done)
