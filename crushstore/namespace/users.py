"""Users, their groups and their keys."""

import base64
import builtins
import re
from collections.abc import Sequence

from crushstore.client import Client
from crushstore.errors import MethodError
from crushstore.namespace.calls.catalogs import ListBuckets
from crushstore.namespace.calls.users import (
    AddKey,
    AddUser,
    FindUser,
    JoinGroup,
    LeaveGroup,
    ListGroups,
    ListKeys,
    ListUsers,
    RemoveKey,
    RemoveUser,
    RotateUser,
    UserChange,
)
from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.bucket_records import FORMAT, KeyLimits, User
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.names import check_bucket_name, encode_prefix, split_path
from crushstore.namespace.model.objects import REGISTRY, USERS
from crushstore.namespace.model.records import ADMIN
from crushstore.placement.features import Feature, require_feature

CACHE_SECONDS = 2.0

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@+=-]{0,127}")
_NAME_RULE = "use up to 128 letters, digits and _.@+=-"
_EMAIL = re.compile(r"[^@\s]{1,64}@[^@\s]{1,255}")
_ACCESS_KEY = re.compile(r"[A-Za-z0-9_-]{3,128}")
_SECRET_KEY = re.compile(r"[!-~]{8,128}")


class Users:
    def __init__(self, client: Client, actor: Actor | None = None) -> None:
        self._client = client
        self._actor = actor
        self._monotonic = client.environment.monotonic
        self._cache: dict[str, tuple[float, User]] = {}

    def _new_keys(self) -> tuple[str, str]:
        random = self._client.environment.random
        return "CK" + base64.b32encode(random.randbytes(15)).decode()[:18], random.randbytes(20).hex()

    async def _change[Result](self, call: UserChange[Result]) -> Result:
        call.actor = self._actor
        result = await self._client.call(USERS, call)
        self._cache.clear()
        return result

    def _require_teams(self, what: str) -> None:
        require_feature(self._client.map.features, Feature.TEAMS, what)

    async def add(
        self,
        name: str,
        email: str = "",
        *,
        access_key: str | None = None,
        secret_key: str | None = None,
        restore: bool = False,
        makes_buckets: bool = True,
    ) -> User:
        """Keys are generated unless given. A removed user's name needs `restore`, and comes with its old rights."""
        new_access_key, new_secret_key = self._new_keys()
        now_ns = self._client.environment.time_ns()
        access_key, secret_key = access_key or new_access_key, secret_key or new_secret_key
        user = User(FORMAT, name, email, access_key, secret_key, now_ns, makes_buckets=makes_buckets)
        if not makes_buckets:
            self._require_teams("a user who may not make buckets")
        for valid, rule in (
            (_NAME.fullmatch(name), f"{name[:80]!r} cannot name a user: {_NAME_RULE}"),
            (not email or (_EMAIL.fullmatch(email) and email.isprintable()), f"{email[:80]!r} is not an email address"),
            (_ACCESS_KEY.fullmatch(user.access_key), "an access key has 3 to 128 letters, digits, _ and -"),
            (_SECRET_KEY.fullmatch(user.secret_key), "a secret key has 8 to 128 ASCII characters, and no space"),
        ):
            if not valid:
                raise refusal(Code.INVALID_ARGUMENT, rule)
        await self._change(AddUser(user, restore))
        return user

    async def admin(self) -> User:
        """The user who owns what native clients create. It is made on first use."""
        while (user := await self.by_name(ADMIN)) is None:
            try:
                return await self.add(ADMIN)
            except MethodError as error:
                if error.code != Code.USER_EXISTS:
                    raise
        return user

    async def remove(self, name: str) -> None:
        """Refused while the user owns a bucket, which nobody could then manage. The name stays reserved."""
        if name == ADMIN:
            raise refusal(Code.INVALID_ARGUMENT, f"{ADMIN} owns what native clients create. Rotate its keys instead")
        after = ""
        while page := await self._client.call(REGISTRY, ListBuckets(after)):
            if owned := [info.name for info in page if info.owner == name]:
                raise refusal(
                    Code.NOT_EMPTY,
                    f"{name} still owns the bucket {owned[0]}. Remove that first, or rotate the keys to lock them out",
                )
            after = page[-1].name
        await self._change(RemoveUser(name))

    async def rotate(self, name: str) -> User:
        return await self._change(RotateUser(name, *self._new_keys()))

    async def by_name(self, name: str) -> User | None:
        return await self._client.call(USERS, FindUser("name", name))

    async def by_email(self, email: str) -> User | None:
        return await self._client.call(USERS, FindUser("email", email))

    async def by_access_key(self, access_key: str, *, fresh: bool = False) -> User | None:
        """The user with that key, unless it has expired. An answer is reused for `CACHE_SECONDS` from its question."""
        now = self._monotonic()
        cached = self._cache.get(access_key)
        if cached and now < cached[0] and not fresh:
            return cached[1]
        if not _ACCESS_KEY.fullmatch(access_key):
            return None
        user = await self._client.call(USERS, FindUser("access_key", access_key))
        seconds = CACHE_SECONDS
        if user and user.limits and user.limits.expires_ns is not None:
            seconds = min(seconds, (user.limits.expires_ns - self._client.environment.time_ns()) / 1e9)
        if user is None or seconds <= 0:
            self._cache.pop(access_key, None)
            return None
        self._cache[access_key] = now + seconds, user
        return user

    async def add_key(
        self, name: str, *, path: str | None = None, read_only: bool = False, expires_seconds: int | None = None
    ) -> User:
        """A further key, returned as its user with that key. `path` is a bucket or a folder in one."""
        self._require_teams("a further key")
        if path is not None:
            bucket, folder = split_path(path)
            check_bucket_name(bucket)
            encode_prefix(folder)
            path = f"{bucket}/{folder}".removesuffix("/") + "/"
        if expires_seconds is not None and expires_seconds <= 0:
            raise refusal(Code.INVALID_ARGUMENT, "a key must last for at least a second")
        expires_ns = None if expires_seconds is None else self._client.environment.time_ns() + expires_seconds * 10**9
        return await self._change(AddKey(name, *self._new_keys(), KeyLimits(path or "", read_only, expires_ns)))

    async def remove_key(self, access_key: str) -> None:
        self._require_teams("a further key")
        await self._change(RemoveKey(access_key))

    async def keys(self) -> builtins.list[User]:
        """Every further key, each as its user with that key."""
        keys: list[User] = []
        call = ListKeys("", "")
        while Feature.TEAMS in self._client.map.features and (page := await self._client.call(USERS, call)):
            keys += page
            call = ListKeys(page[-1].name, page[-1].access_key)
        return keys

    async def join_group(self, group: str, names: Sequence[str]) -> None:
        """Add users to a group, which is made if it is new."""
        self._require_teams("a group")
        if not _NAME.fullmatch(group):
            raise refusal(Code.INVALID_ARGUMENT, f"{group[:80]!r} cannot name a group: {_NAME_RULE}")
        await self._change(JoinGroup(group, [*names]))

    async def leave_group(self, group: str, names: Sequence[str] | None) -> None:
        """None removes the group itself. `crushstore.access.sharing.remove_group` takes its shares away too."""
        self._require_teams("a group")
        await self._change(LeaveGroup(group, None if names is None else [*names]))

    async def groups(self) -> dict[str, builtins.list[str]]:
        """The members of each group."""
        groups: dict[str, list[str]] = {}
        while Feature.TEAMS in self._client.map.features and (
            page := await self._client.call(USERS, ListGroups(next(reversed(groups), "")))
        ):
            groups.update(page)
        return groups

    async def list(self) -> list[User]:
        users: list[User] = []
        while page := await self._client.call(USERS, ListUsers(users[-1].name if users else "")):
            users += page
        return users
