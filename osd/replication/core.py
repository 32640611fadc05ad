"""One OSD's side of the protocol: which PGs it leads and follows under each map, and where each message goes."""

from collections.abc import Callable

from crushstore.placement.layout import Layout
from crushstore.wire.messages import (
    Answer,
    Append,
    AskLease,
    Gap,
    Lease,
    Message,
    Question,
    Request,
    Room,
    Suspect,
    Synced,
    WatchMap,
)
from crushstore.wire.network import Connection
from crushstore.wire.osd_reports import ScrubResult
from crushstore.wire.replication import Fetch, Probe
from osd.replication.context import Context
from osd.replication.copies import Copy, empty_history
from osd.replication.follower import Follower
from osd.replication.jobs import Job, Jobs
from osd.replication.leader import Leader, Link
from osd.replication.leases import Leases
from osd.replication.listing import fetched
from osd.replication.recovery import feed, is_behind
from osd.replication.requests import Requests
from osd.replication.scrub import check
from osd.replication.upkeep import Upkeep
from osd.store.address import pg_holding

_TICK_SECONDS = 0.25
_BUSY_REQUESTS = 8  # In one tick.
_VOID_RETRY_SECONDS = 0.05


class Core:
    def __init__(self, context: Context, boot: int, stored: Layout | None) -> None:
        self.context = context
        self.leaders: dict[int, Leader] = {}
        self.booted = False  # The map has this very process as up. Until then it leads and follows nothing.
        self._boot = boot
        self._followers: dict[int, Follower] = {}
        self._leases = Leases(context, restarted=stored is not None)
        self._not_before: dict[int, float] = {}
        self._early: list[tuple[Connection, Question]] = []
        self._jobs = Jobs(context)
        self.requests = Requests(context, self._jobs, self.leaders)
        self._upkeep = Upkeep(context, self._jobs, self.leaders)
        self._appends = 0
        self._work_at_last_tick = 0
        if stored is not None:
            context.use(stored)
        context.later(_TICK_SECONDS, self._tick)
        context.later(60, self._each_minute)

    def adopt(self, layout: Layout) -> None:
        context, new = self.context, layout.map
        if new.epoch <= context.epoch:
            return
        old = context.layout if context.epoch else None
        context.use(layout)
        context.records.database.store_map(new)
        me = new.osds.get(context.osd)
        was_booted, self.booted = self.booted, me is not None and me.up and me.boot == self._boot
        ended = self._end_terms(old) if old else []
        self._found_copies(first_map=old is None, just_booted=self.booted and not was_booted)
        for osd in [osd for osd in context.rooms if osd != context.osd and not (osd in new.osds and new.osds[osd].up)]:
            context.forget_room(osd)
        if self.booted:
            for pg in list(context.copies.by_pg):
                if pg not in self.leaders and layout.members(pg)[0] == context.osd:
                    self._lead(pg)
            self._upkeep.void_strays()
            self._upkeep.start_fills()
        self.requests.map_changed(ended)
        early, self._early = self._early, []
        for connection, question in early:
            self._question(connection, question)
        context.news = True

    def _end_terms(self, old: Layout) -> list[Leader]:
        context, new = self.context, self.context.map
        split_bits = new.pg_bits - old.map.pg_bits
        if split_bits:
            context.copies.split(split_bits)
        promised, self._not_before = self._not_before, {}
        now = context.monotonic()
        for pg in context.copies.by_pg:
            parent = pg >> split_bits
            until = promised.get(parent, 0.0)
            if (primary := old.members(parent)[0]) != context.layout.members(pg)[0]:
                until = max(until, self._leases.promised_until(primary))
            if until > now:
                self._not_before[pg] = until

        def over(pg: int) -> bool:
            return bool(split_bits) or not self.booted or new.terms[pg] != old.map.terms[pg]

        self._followers = {pg: follower for pg, follower in self._followers.items() if not over(pg)}
        return [self.leaders.pop(pg) for pg in list(self.leaders) if over(pg)]

    def _found_copies(self, first_map: bool, just_booted: bool) -> None:
        """A member's copy always comes from another, but at the very start and after an accepted loss."""
        context = self.context
        if first_map:
            for pg in context.layout.pgs:
                if context.osd in context.layout.members(pg):
                    context.copies.save(pg, Copy(empty_history(), True, context.time_ns()))
        elif just_booted:
            # A disk that was put back from a copy may be a member of PGs that it has never heard of.
            for pg in context.layout.pgs:
                if pg not in context.copies.by_pg and context.osd in context.layout.members(pg):
                    context.copies.save(pg, Copy(empty_history(), False, context.time_ns()))
        for pg, epoch in context.map.reborn.items():
            copy = context.copies.by_pg.get(pg)
            if context.layout.members(pg)[0] == context.osd and (copy is None or copy.born < epoch):
                context.copies.save(pg, Copy(empty_history(epoch), True, context.time_ns(), born=epoch))

    def _wait_seconds(self, pg: int) -> float:
        """How long a lease that this OSD granted may still let an old primary read."""
        return max(self._not_before.get(pg, 0.0), self._leases.promised_until(None)) - self.context.monotonic()

    def _lead(self, pg: int) -> None:
        leader = Leader(self.context, self._leases, pg, lambda leader: self.requests.unpark(leader.parked))
        self.leaders[pg] = leader
        self._jobs.resume(leader, self._begin(leader))

    def _begin(self, leader: Leader) -> Job[None]:
        waited = leader.pg not in self.context.copies.current
        if not leader.copy.whole or (waited and (yield from is_behind(leader))):
            leader.step_down()
            return
        while (seconds := self._wait_seconds(leader.pg)) > 0:
            waited = True
            yield seconds
        leader.began = True
        for link in list(leader.links.values()):
            if self.context.map.osds[link.osd].up:
                self._jobs.resume(leader, feed(leader, link))
        leader.advance()
        if waited and leader.pg in self.context.map.pinned:
            self._upkeep.start_fills()

    def receive(self, connection: Connection, message: Message) -> None:
        """Take a message from a client or a primary."""
        context = self.context
        if type(message) is Request:
            self.requests.receive(connection, message)
        elif type(message) is Append:
            self._appends += 1
            follower = self._followers.get(message.pg)
            if follower is not None and follower.link == message.link and follower.connection is connection:
                follower.append(message)
            else:
                self.requests.exchange_maps(connection, message.link >> 32)
        elif type(message) is Question:
            self._question(connection, message)
        elif type(message) is AskLease:
            self.requests.exchange_maps(connection, message.epoch)
            connection.send(self._leases.grant(message))
        elif type(message) is WatchMap:
            if message.epoch < context.epoch:
                connection.send(context.maps.news(message.epoch if connection in self.requests.features else 0))
        elif type(message) is Suspect and message.yours:
            context.counters["damaged_records"] += 1
        elif type(message) is Suspect and context.epoch:
            leader = self.leaders.get(pg_holding(message.address, context.map.pg_bits))
            if leader is not None and leader.serving:
                self._jobs.resume(leader, self._check_one(leader, message.address))

    def _check_one(self, leader: Leader, address: bytes) -> Job[None]:
        yield from check(leader, address, address + b"\0", result := ScrubResult())
        self.context.counters.update(repaired_records=result.repaired)

    def _question(self, connection: Connection, question: Question) -> None:
        context, pg, body = self.context, question.pg, question.body
        follower = self._followers.get(pg)
        if isinstance(body, Fetch):
            connection.send(Answer(question.ticket, fetched(context, pg, body)))
        elif follower is not None and follower.link == question.link and follower.connection is connection:
            follower.answer(question)
        elif isinstance(body, Probe) and question.epoch > context.epoch:
            self.requests.exchange_maps(connection, question.epoch)
            self._early.append((connection, question))
        elif not isinstance(body, Probe) or not self._is_current(question, follower):
            self.requests.exchange_maps(connection, question.epoch)
            connection.send(Answer(question.ticket, None))
        elif (seconds := self._wait_seconds(pg)) > 0 or ((copy := context.copies.by_pg.get(pg)) and copy.void):
            context.later(seconds if seconds > 0 else _VOID_RETRY_SECONDS, lambda: self._question(connection, question))
        else:
            follower = self._followers[pg] = Follower(context, pg, question.link, connection)
            follower.answer(question)

    def _is_current(self, probe: Question, follower: Follower | None) -> bool:
        """A split starts new terms everywhere, so a term also says what the PG's number means."""
        terms = self.context.map.terms
        in_term = self.booted and probe.pg < len(terms) and terms[probe.pg] == probe.link >> 32
        return in_term and (follower is None or follower.link < probe.link)

    def closed(self, connection: Connection) -> None:
        self.requests.closed(connection)

    def receive_from_peer(self, osd: int, message: Message) -> None:
        """Take a message on a connection that this OSD opened."""
        if type(message) is Synced:
            if (leader := self.leaders.get(message.pg)) is not None:
                leader.link_synced(osd, message.link, message.index)
        elif type(message) is Room:
            self.context.note_room(osd, message.room_bytes)
        elif type(message) is Answer:
            self._jobs.answered(message)
        elif type(message) is Lease:
            self._leases.received(osd, message)
            for leader in list(self.leaders.values()):
                leader.advance()
        elif type(message) is Gap:
            leader = self.leaders.get(message.pg)
            if leader is not None and (link := leader.links.get(osd)) is not None and link.id == message.link:
                self._feed_again(leader, link)
        elif type(message) is WatchMap and message.epoch < self.context.epoch:
            self.context.to_peer(osd, self.context.maps.news(message.epoch))

    def peer_lost(self, osd: int) -> None:
        self._leases.peer_lost(osd)
        self._jobs.peer_lost(osd)
        for leader in list(self.leaders.values()):
            if (link := leader.links.get(osd)) is not None:
                self._feed_again(leader, link)

    def _feed_again(self, leader: Leader, link: Link) -> None:
        # A link that is not whole still has its job, which learns of the loss from its next question.
        if link.whole:
            self._jobs.resume(leader, feed(leader, link))

    @property
    def dirty(self) -> bool:
        context = self.context
        return bool(context.at_commit) or context.records.database.dirty or context.copies.dirty

    def commit(self) -> list[Callable[[], None]]:
        """Commit all that has changed, and return what to do once it is durable. Its files must be durable already."""
        context = self.context
        if context.records.files.unwritten:
            raise RuntimeError("a commit would name a file that is not on disk")
        context.copies.write()
        context.records.database.commit()
        context.counters["commits"] += 1
        waiting, context.at_commit = context.at_commit, {}
        return [sealed() for sealed in waiting.values()]

    def _tick(self) -> None:
        context = self.context
        context.later(_TICK_SECONDS, self._tick)
        work = self.requests.count + self._appends
        context.clients_busy, self._work_at_last_tick = work - self._work_at_last_tick >= _BUSY_REQUESTS, work
        if self.booted:
            self._upkeep.start_fills()
            self._upkeep.start_scrub()
        for leader in self.leaders.values():
            for address, checksum in list(leader.lost.items()):
                if (row := context.records.row(address)) is None or row[2] != checksum:
                    del leader.lost[address]

    def _each_minute(self) -> None:
        self.context.later(60, self._each_minute)
        waiting = self.requests.waiting_clients()
        for copy in self.context.copies.by_pg.values():
            copy.age_sessions(waiting)
        for leader in self.leaders.values():
            leader.memory = {name: notes for name, notes in leader.memory.items() if notes}
