"""The OSD's SQLite database: its schema, and one open transaction that gathers every change until the next commit."""

from collections.abc import Callable
from typing import Any

import apsw
from xxhash import xxh3_64_digest

from crushstore.errors import CrushstoreError
from crushstore.placement.cluster_map import ClusterMap, decode_map, encode_map
from osd.store.checksums import SUM_BYTES
from osd.store.disk import Disk

STORE_FORMAT = 1
_CHECKPOINT_PAGES = 2500
_SPARE_PAGES = 512
_VACUUM_PAGES = 2000
_VACUUM_STEP_PAGES = 16
_VACUUM_SECONDS = 0.1

# A record's body is its value if that is short, else a positive id in `bodies` or the negated number of a file.
# A value in `bodies` that is shorter than its record's size is a zstd frame.
# The body is NULL when no good copy of the value was left to take.
_SCHEMA = f"""
CREATE TABLE records (address BLOB PRIMARY KEY, size INTEGER, checksum INTEGER, body) WITHOUT ROWID;
CREATE TABLE bodies (id INTEGER PRIMARY KEY, value BLOB);
CREATE TABLE trash (file INTEGER PRIMARY KEY, size INTEGER);
CREATE TABLE chores (address BLOB PRIMARY KEY, kind BLOB) WITHOUT ROWID;
CREATE TABLE copies (pg INTEGER PRIMARY KEY, journal_id INTEGER, state BLOB);
CREATE TABLE journal (id INTEGER PRIMARY KEY, entries BLOB);
CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TRIGGER overwritten AFTER UPDATE ON records WHEN typeof(old.body) = 'integer' BEGIN
    DELETE FROM bodies WHERE id = old.body;
    INSERT INTO trash SELECT -old.body, old.size WHERE old.body < 0;
END;
CREATE TRIGGER deleted AFTER DELETE ON records WHEN typeof(old.body) = 'integer' BEGIN
    DELETE FROM bodies WHERE id = old.body;
    INSERT INTO trash SELECT -old.body, old.size WHERE old.body < 0;
END;
PRAGMA user_version = {STORE_FORMAT};
"""


class RuinedError(CrushstoreError):
    """The store cannot be trusted. The OSD stops, and is healed like a lost one."""


def seal(state: bytes) -> bytes:
    """Add a checksum to what the OSD stores for itself."""
    return xxh3_64_digest(state) + state


def unseal(stored: Any) -> bytes:
    if type(stored) is not bytes or xxh3_64_digest(state := stored[SUM_BYTES:]) != stored[:SUM_BYTES]:
        raise RuinedError("its own state in its database is damaged")
    return state


def create_database(disk: Disk, disk_id: str) -> None:
    connection = disk.open_database()
    with connection:
        connection.execute(_SCHEMA)
        connection.execute("INSERT INTO facts VALUES ('disk', ?)", (disk_id,))
    disk.sync_database()
    connection.close()


class Database:
    def __init__(self, disk: Disk, disk_id: str) -> None:
        self._connection = disk.open_database()
        self.execute: Callable[..., Any] = self._connection.cursor().execute
        self.dirty = False
        self.checkpoint_due = False
        self._next_checkpoint = apsw.SQLITE_CHECKPOINT_PASSIVE
        self._connection.set_wal_hook(self._note_log)  # Also turns off SQLite's own checkpoints.
        found = self.one("PRAGMA user_version")
        if found > STORE_FORMAT:
            raise CrushstoreError(f"its database has format {found}, and this release reads {STORE_FORMAT}")
        if found == 0 or self.fact("disk") != disk_id:
            raise RuinedError("its database is empty, or belongs to another disk")
        # SQLite walks its whole cache at most commits, so a small one is faster. The page cache is behind it.
        self.execute("PRAGMA cache_size=-4000; PRAGMA temp_store=MEMORY; PRAGMA secure_delete=OFF").fetchall()
        self._page_bytes: int = self.one("PRAGMA page_size")
        # A killed process can leave commits that were never synced, and from now on they count. After a failed sync
        # the kernel takes their pages for written, so only writing them again makes them durable.
        disk.sync_database()
        self.checkpoint()

    def _note_log(self, connection: apsw.Connection, name: str, pages: int) -> int:
        self.checkpoint_due |= pages > _CHECKPOINT_PAGES
        return apsw.SQLITE_OK

    def one(self, statement: str, *values: Any) -> Any:
        return self.execute(statement, values).get

    def change(self, statement: str, values: tuple[Any, ...] = ()) -> None:
        if not self.dirty:
            self._begin()
        self.execute(statement, values)

    def _begin(self) -> None:
        if not self.dirty:
            self.execute("BEGIN")
            self.dirty = True

    def fact(self, name: str) -> Any:
        return self.one("SELECT value FROM facts WHERE name = ?", name)

    def set_fact(self, name: str, value: Any) -> None:
        self.change("REPLACE INTO facts VALUES (?, ?)", (name, value))

    def stored_map(self) -> ClusterMap | None:
        stored = self.fact("map")
        return None if stored is None else decode_map(unseal(stored))

    def store_map(self, cluster_map: ClusterMap) -> None:
        self.set_fact("map", seal(encode_map(cluster_map)))

    def commit(self) -> None:
        """Not durable until the disk's `sync_database` has returned."""
        if self.dirty:
            self.execute("COMMIT")
            self.dirty = False

    def checkpoint(self) -> None:
        """Move the log into the database. Slow: run it on a thread while nothing else uses the database."""
        self._connection.wal_checkpoint(mode=self._next_checkpoint)
        self.checkpoint_due, self._next_checkpoint = False, apsw.SQLITE_CHECKPOINT_PASSIVE

    def shrink(self, monotonic: Callable[[], float]) -> None:
        """Give some free pages back to the filesystem, if many are free."""
        if self.one("PRAGMA freelist_count") > _SPARE_PAGES + self.one("PRAGMA page_count") // 50:
            self._vacuum(monotonic)

    def _vacuum(self, monotonic: Callable[[], float]) -> None:
        """SQLite may search its whole free list for each page, so with gigabytes free a fixed number takes seconds."""
        self._begin()
        until = monotonic() + _VACUUM_SECONDS
        for _ in range(_VACUUM_PAGES // _VACUUM_STEP_PAGES):
            self.execute(f"PRAGMA incremental_vacuum({_VACUUM_STEP_PAGES})").fetchall()
            if monotonic() > until:
                break
        self.checkpoint_due = True  # Only a checkpoint cuts the file.

    def release_space(self, monotonic: Callable[[], float]) -> bool:
        """Give free pages and the log's room back to the filesystem at the next commit. True if more are free."""
        self._vacuum(monotonic)
        self._next_checkpoint = apsw.SQLITE_CHECKPOINT_TRUNCATE
        return bool(self.one("PRAGMA freelist_count"))

    def used_bytes(self) -> int:
        return int(self.one("PRAGMA page_count") - self.one("PRAGMA freelist_count")) * self._page_bytes

    def forget_cache(self) -> None:
        self._connection.release_memory()

    def close(self) -> None:
        self._connection.close()
