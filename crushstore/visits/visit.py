"""One logged-in connection: whose it is, whether that key still stands, and which handler takes each ask."""

import asyncio
import hmac
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, get_type_hints

from crushstore.access import AccessDeniedError, Caller
from crushstore.access.decision import Origin
from crushstore.access.needs import Permit
from crushstore.errors import CrushstoreError, MethodError, UnavailableError
from crushstore.namespace.api import Namespace
from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.bucket_records import BucketInfo, User
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.records import Found
from crushstore.remote import asks
from crushstore.remote.asks import TICKET_IDS, Ask, Ticket
from crushstore.visits.handles import Allowance, Handles

MAX_CONNECTIONS = 64  # Of one user, at one gateway process.
TRUST_SECONDS = 0.25  # For this long a key, and the rules by which open files are read, are taken to stand.
_RECENT_FILES = 32
_RECENT_SECONDS = 5

type Handler = Callable[[Visit, Any], Awaitable[Any]]
HANDLERS: dict[type[Ask[Any]], Handler] = {}


def handler[Registered: Callable[..., Awaitable[Any]]](function: Registered) -> Registered:
    """Register `async def get_head(visit: Visit, ask: GetHead) -> Head` as the answer to `GetHead`."""
    HANDLERS[get_type_hints(function)["ask"]] = function
    return function


def refusal_of(error: CrushstoreError) -> tuple[str, str]:
    """Its code and its message. Its detail stays here."""
    if isinstance(error, MethodError):
        return error.code, str(error)
    if isinstance(error, AccessDeniedError):
        return Code.ACCESS_DENIED, str(error)
    return asks.UNAVAILABLE if isinstance(error, UnavailableError) else Code.INVALID_ARGUMENT, str(error)


class Visitors:
    """The visits of one process."""

    def __init__(self, namespace: Namespace) -> None:
        self.namespace = namespace
        self._allowances: dict[str, Allowance] = {}

    def check_room(self, user: User) -> Allowance:
        allowance = self._allowances.setdefault(user.name, Allowance())
        if allowance.connections >= MAX_CONNECTIONS:
            raise refusal(Code.TOO_MANY_OPEN, f"one user may have {MAX_CONNECTIONS} connections to a gateway")
        return allowance

    def admit(self, origin: Origin, user: User) -> Visit:
        return Visit(self.namespace, origin, user, self.check_room(user))


class Visit:
    def __init__(self, namespace: Namespace, origin: Origin, user: User, allowance: Allowance) -> None:
        self.namespace = namespace
        self.user = user
        self.caller = Caller(origin, user)
        self.actor = Actor(user.name, "python", origin.address)
        self.handles = Handles(allowance)
        self.revoked = False
        self.last_unlinked = 0, 0  # The bucket and the file of the last hard link that it deleted.
        self.on_beat: dict[int, Callable[[], Awaitable[None]]] = {}  # By handle.
        self.progress: dict[int, tuple[int, int]] = {}  # Of the restores that are running.
        self._allowance = allowance
        self._monotonic = namespace.client.environment.monotonic
        self._door = asyncio.Lock()
        self._key_trusted_until = 0.0
        self._rules_trusted_until: dict[str, float] = {}
        self._recent: dict[tuple[int, str, str, int], tuple[float, Found]] = {}
        self._ids = range(0)
        allowance.connections += 1

    def close(self) -> None:
        self._allowance.connections -= 1
        for number in list(self.handles.open):
            self.handles.drop(number)

    async def answer(self, ask: Ask[Any]) -> Any:
        """Handlers start in the order of their asks."""
        if self._door.locked() or self._monotonic() >= self._key_trusted_until:
            async with self._door:
                await self._check_key()
        if isinstance(ask, asks.PathAsk):
            async with self._allowance.searches:
                return await HANDLERS[type(ask)](self, ask)
        return await HANDLERS[type(ask)](self, ask)

    async def _check_key(self) -> None:
        if (now := self._monotonic()) < self._key_trusted_until:
            return
        user = await self.namespace.users.by_access_key(self.user.access_key, fresh=True)
        if user is None or (user.name, user.secret_key) != (self.user.name, self.user.secret_key):
            self.revoked = True
            raise AccessDeniedError(f"Access denied: the key {self.user.access_key} was removed, or has expired.")
        self.user = user
        self.caller.sign_in(user)
        self._key_trusted_until = now + TRUST_SECONDS

    async def permit(self, bucket: str, *, fresh: bool = False) -> Permit:
        return Permit(self.caller, await self.namespace.bucket(bucket, fresh=fresh, actor=self.actor))

    async def recent_rules(self, opened: BucketInfo, name: str) -> BucketInfo:
        """For reads of chunks, which meet no shard that could tell of newer rules."""
        now = self._monotonic()
        fresh = now >= self._rules_trusted_until.get(name, 0)
        info = (await self.namespace.bucket(name, fresh=fresh)).info
        if fresh:
            self._rules_trusted_until[name] = now + TRUST_SECONDS
        if info.id != opened.id:
            raise refusal(Code.STALE, f"the bucket {name} was removed")
        return info

    def remember(self, info: BucketInfo, key: str, found: Found) -> None:
        """The client may open a file that it has just looked up, even if that is replaced meanwhile."""
        self._recent.pop(place := (info.id, info.shown_name, key, found.head.file_id), None)
        self._recent[place] = self._monotonic(), found
        if len(self._recent) > _RECENT_FILES:
            del self._recent[next(iter(self._recent))]

    def recall(self, info: BucketInfo, key: str, file_id: int) -> Found | None:
        at, found = self._recent.pop((info.id, info.shown_name, key, file_id), (0, None))
        return found if self._monotonic() - at < _RECENT_SECONDS else None

    def own_id(self, number: int) -> int:
        if number not in self._ids:
            raise refusal(Code.STALE, "that id is not from this connection's ticket")
        return number

    async def take_ticket(self, old: Ticket | None) -> Ticket:
        """Signed with the administrator's secret, so that every gateway can check it and no other user make one."""
        secret = (await self.namespace.users.admin()).secret_key.encode()

        def signed(first: int) -> Ticket:
            return Ticket(first, hmac.digest(secret, f"ids {first} {self.user.name}".encode(), "sha256"))

        ticket = old
        if ticket is None or not hmac.compare_digest(signed(ticket.first).signature, ticket.signature):
            ticket = signed(self.namespace.client.environment.random.randrange(TICKET_IDS, 1 << 62))
        self._ids = range(ticket.first, ticket.first + TICKET_IDS)
        return ticket


@handler
async def greet(visit: Visit, ask: asks.Greet) -> asks.Welcome:
    visit.actor = Actor(visit.user.name, ask.via, visit.actor.address)
    return asks.Welcome(visit.user.name, await visit.take_ticket(ask.ticket), visit.namespace.features)


@handler
async def beat(visit: Visit, ask: asks.Beat) -> None:
    for number in ask.closed:
        visit.on_beat.pop(number, None)
        await visit.handles.release(number)
    for check in () if ask.closed else list(visit.on_beat.values()):
        with suppress(UnavailableError):
            await check()
