"""A copy that is not the primary, for the life of one link: it applies what it is sent, in order and without gaps."""

from collections.abc import Callable

from crushstore.wire.messages import Answer, Append, Gap, Question, Synced
from crushstore.wire.network import Connection
from crushstore.wire.replication import Align, Compare, Differs, Done, Patch, Probe, Probed, Record
from osd.replication.context import Context
from osd.replication.copies import Copy, empty_history
from osd.replication.listing import digest, list_range
from osd.store.address import pg_addresses


class Follower:
    def __init__(self, context: Context, pg: int, link: int, connection: Connection) -> None:
        self.link = link
        self.connection = connection
        self._context = context
        self._pg = pg
        self._copy = context.copies.by_pg.get(pg) or Copy(empty_history(), False, context.time_ns())
        self._index: int | None = None  # Known once it is aligned.

    def append(self, message: Append) -> None:
        context, entry = self._context, message.entry
        if entry.index - 1 != self._index:
            self._index = None
            self.connection.send(Gap(self._pg, self.link))
            return
        self._index = entry.index
        write = context.records.write
        for address, value in zip(entry.addresses, message.values, strict=True):
            write(address, value, cold=True)
        context.copies.append(self._pg, self._copy, entry, message.settled)
        context.at_commit[self] = self._sealed

    def _sealed(self) -> Callable[[], None]:
        synced = Synced(self._pg, self.link, self._copy.index if self._index is not None else -1)
        return lambda: self.connection.send(synced)

    def answer(self, question: Question) -> None:
        body, ticket = question.body, question.ticket
        if isinstance(body, Probe):
            self.connection.send(Answer(ticket, self._probed(body)))
        elif self._index is None and not isinstance(body, Align):
            self.connection.send(Answer(ticket, None))
        elif isinstance(body, Compare):
            self.connection.send(Answer(ticket, self._compare(body)))
        elif isinstance(body, Align | Patch):
            self._take(body)
            self._context.when_durable(lambda: self.connection.send(Answer(ticket, Done())))

    def _probed(self, probe: Probe) -> Probed:
        copy = self._copy
        if not copy.whole:
            return Probed(None, [], (0, 0), (0, 0))
        common = copy.last_common(probe.spans)
        addresses = copy.addresses_after(common[1]) if common else None
        given_way = self._pg in self._context.copies.given_way
        return Probed(common, addresses or [], copy.position(copy.settled), copy.position(copy.index), given_way)

    def _compare(self, compare: Compare) -> Differs | Done:
        context = self._context
        if compare.verify:
            start, end = pg_addresses(self._pg, context.map.pg_bits)
            if compare.start == start:
                context.records.database.forget_cache()
            if compare.end == end:
                self._copy.scrubbed_ns = context.time_ns()
        checksums, end = list_range(context, compare.start, compare.end, compare.verify)
        return Done() if end == compare.end and digest(checksums) == compare.digest else Differs(checksums, end)

    def _take(self, body: Align | Patch) -> None:
        copy = self._copy
        for record in body.records:
            self._apply(record)
        if isinstance(body, Patch):
            if body.last:
                copy.whole = True
                self._context.copies.save(self._pg, copy)
            return
        self._context.copies.given_way.discard(self._pg)
        if body.history is not None:
            copy.adopt(body.history)
            copy.whole = body.whole
            copy.born = self._context.map.reborn.get(self._pg, 0)
            self._context.copies.save(self._pg, copy)
        self._index = copy.index

    def _apply(self, record: Record) -> None:
        context = self._context
        if record.lost is not None:
            context.records.mark_lost(record.address, *record.lost)
        else:
            context.records.write(record.address, record.value, cold=True)
        context.counters["recovered_records"] += 1
        context.counters["recovered_bytes"] += len(record.value or b"")
