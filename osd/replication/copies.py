"""What an OSD remembers of each PG that it holds, and how that is stored.

Each commit appends one row of log entries to the journal, whatever the number of PGs. Now and then the copies are
saved whole and the journal is emptied.
"""

import msgspec

from crushstore.wire.call import MAX_WRITE_SECONDS
from crushstore.wire.replication import ClientOutcomes, History, LogEntry, Outcome, Position
from osd.replication.tuning import Tuning
from osd.store.database import Database, seal, unseal

_SESSION_MINUTES = 2 + 2 * MAX_WRITE_SECONDS // 60


class Copy(msgspec.Struct):
    history: History
    whole: bool  # Its records are exactly what its log led to. Only such a copy is ever a source.
    scrubbed_ns: int
    void: bool = False  # Being deleted.
    settled: int = 0  # Every member had the log up to this index.
    born: int = 0  # The last accepted loss that it has acted on.
    log_records: int = 0

    @property
    def index(self) -> int:
        return self.history.base[1] + len(self.history.entries)

    def position(self, index: int) -> Position:
        offset = index - self.history.base[1]
        return (self.history.entries[offset - 1].term, index) if offset > 0 else self.history.base

    def spans(self) -> dict[int, tuple[int, int]]:
        term, index = self.history.base
        spans = {term: (index, index)}
        for entry in self.history.entries:
            spans[entry.term] = spans.get(entry.term, (entry.index,))[0], entry.index
        return spans

    def last_common(self, spans: dict[int, tuple[int, int]]) -> Position | None:
        """One primary writes each term's entries, so logs that share an entry share all before it."""
        for index in range(self.index, self.history.base[1] - 1, -1):
            position = self.position(index)
            first, last = spans.get(position[0], (1, 0))
            if first <= index <= last:
                return position
        return None

    def addresses_after(self, index: int) -> list[bytes] | None:
        """Return None if the log no longer reaches back that far."""
        offset = index - self.history.base[1]
        if offset < 0:
            return None
        return [address for entry in self.history.entries[offset:] for address in entry.addresses]

    def append(self, entry: LogEntry, settled: int, keep_records: int) -> None:
        self.history.entries.append(entry)
        self.settled = settled
        if entry.outcome is not None:
            self._remember(entry.outcome)
        self.log_records += len(entry.addresses) + 1
        if self.log_records > 2 * keep_records:
            self._trim(keep_records)

    def _remember(self, outcome: Outcome) -> None:
        session = self.history.sessions.get(outcome.client)
        if session is None:
            session = self.history.sessions[outcome.client] = ClientOutcomes(0, {})
        outcomes = session.outcomes
        if outcome.floor > session.floor:
            floor = session.floor = outcome.floor
            while outcomes and (oldest := next(iter(outcomes))) < floor:
                del outcomes[oldest]
        outcomes[outcome.first] = outcome
        session.idle_minutes = 0

    def _trim(self, keep_records: int) -> None:
        # An unsettled entry stays: the next primary may have to undo or repeat it.
        count = 0
        for entry in self.history.entries:
            if self.log_records <= keep_records or entry.index > self.settled:
                break
            self.log_records -= len(entry.addresses) + 1
            self.history.base = entry.term, entry.index
            count += 1
        del self.history.entries[:count]

    def adopt(self, history: History) -> None:
        self.history = history
        self.settled = history.base[1]
        self.log_records = sum(len(entry.addresses) + 1 for entry in history.entries)

    def age_sessions(self, waiting: set[int]) -> None:
        """Call at most once a minute. A request that waits here may run again, however long ago its client gave up."""
        for client, session in list(self.history.sessions.items()):
            session.idle_minutes = 0 if client in waiting else session.idle_minutes + 1
            if session.idle_minutes > _SESSION_MINUTES:
                del self.history.sessions[client]


def empty_history(term: int = 0) -> History:
    return History((term, 0), [], {})


_encode = msgspec.msgpack.Encoder().encode
_decode_copy = msgspec.msgpack.Decoder(Copy).decode
_decode_journal = msgspec.msgpack.Decoder(list[tuple[int, int, LogEntry]]).decode


class Copies:
    def __init__(self, database: Database, tuning: Tuning) -> None:
        self.by_pg: dict[int, Copy] = {}
        # PGs that this process has taken a write for. Any other copy may have been put back from a backup.
        self.current: set[int] = set()
        self.given_way: set[int] = set()  # PGs that another member must lead, since a record is damaged here.
        self._database = database
        self._tuning = tuning
        self._appended: list[tuple[int, int, LogEntry]] = []
        self._changed: set[int] = set()
        self._journalled: set[int] = set()
        self._journal_id = 0
        self._journal_entries = 0
        saved_at = {}
        for pg, journal_id, state in database.execute("SELECT pg, journal_id, state FROM copies").fetchall():
            self.by_pg[pg], saved_at[pg] = _decode_copy(unseal(state)), journal_id
        for journal_id, entries in database.execute("SELECT id, entries FROM journal ORDER BY id"):
            self._journal_id = journal_id
            for pg, settled, entry in _decode_journal(unseal(entries)):
                self._journal_entries += 1
                if pg in saved_at and journal_id > saved_at[pg]:
                    self.by_pg[pg].append(entry, settled, tuning.log_records)
                    self._journalled.add(pg)
        self._journal_id = max([self._journal_id, *saved_at.values()])

    def append(self, pg: int, copy: Copy, entry: LogEntry, settled: int) -> None:
        copy.append(entry, settled, self._tuning.log_records)
        self._appended.append((pg, settled, entry))
        self.current.add(pg)
        self._journalled.add(pg)

    def save(self, pg: int, copy: Copy | None) -> None:
        """Note any change but an append. None forgets the PG."""
        self._changed.add(pg)
        if copy is None:
            del self.by_pg[pg]
        else:
            self.by_pg[pg] = copy

    def split(self, bits: int) -> None:
        """Each child inherits the whole history. Addresses outside its range are passed over when it is used."""
        parents, self.by_pg = self.by_pg, {}
        self._changed.update(parents)
        self.current.clear()
        self.given_way.clear()
        for parent, copy in parents.items():
            state = _encode(copy)
            for child in range(parent << bits, (parent + 1) << bits):
                self.save(child, _decode_copy(state))

    @property
    def dirty(self) -> bool:
        return bool(self._appended or self._changed)

    def write(self) -> None:
        """Add what changed to the open transaction, just before it commits."""
        change = self._database.change
        self._journal_entries += len(self._appended)
        if self._journal_entries > self._tuning.journal_entries:
            change("DELETE FROM journal")
            self._changed |= self._journalled
            self._journalled, self._journal_entries = set(), 0
        elif self._appended:
            self._journal_id += 1
            change("INSERT INTO journal VALUES (?, ?)", (self._journal_id, seal(_encode(self._appended))))
        self._appended = []
        if self._changed:
            for pg in sorted(self._changed):
                if (copy := self.by_pg.get(pg)) is None:
                    change("DELETE FROM copies WHERE pg = ?", (pg,))
                else:
                    change("REPLACE INTO copies VALUES (?, ?, ?)", (pg, self._journal_id, seal(_encode(copy))))
            self._changed.clear()
