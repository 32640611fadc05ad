"""Users and their keys."""

import base64
import re

from crushstore.client import Client
from crushstore.errors import MethodError
from crushstore.namespace.calls.catalogs import AddUser, FindUser, ListBuckets, ListUsers, RemoveUser, RotateUser
from crushstore.namespace.model.bucket_records import FORMAT, User
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.objects import REGISTRY, USERS
from crushstore.namespace.model.records import ADMIN

CACHE_SECONDS = 2.0

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@+=-]{0,127}")
_EMAIL = re.compile(r"[^@\s]{1,64}@[^@\s]{1,255}")
_ACCESS_KEY = re.compile(r"[A-Za-z0-9_-]{3,128}")
_SECRET_KEY = re.compile(r"[!-~]{8,128}")


class Users:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._monotonic = client.environment.monotonic
        self._cache: dict[str, tuple[float, User]] = {}

    def _new_keys(self) -> tuple[str, str]:
        random = self._client.environment.random
        return "CK" + base64.b32encode(random.randbytes(15)).decode()[:18], random.randbytes(20).hex()

    async def add(
        self,
        name: str,
        email: str = "",
        *,
        access_key: str | None = None,
        secret_key: str | None = None,
        restore: bool = False,
    ) -> User:
        """Keys are generated unless given. A removed user's name needs `restore`, and comes with its old rights."""
        new_access_key, new_secret_key = self._new_keys()
        now_ns = self._client.environment.time_ns()
        user = User(FORMAT, name, email, access_key or new_access_key, secret_key or new_secret_key, now_ns)
        for valid, rule in (
            (_NAME.fullmatch(name), f"{name[:80]!r} cannot name a user: use up to 128 letters, digits and _.@+=-"),
            (not email or (_EMAIL.fullmatch(email) and email.isprintable()), f"{email[:80]!r} is not an email address"),
            (_ACCESS_KEY.fullmatch(user.access_key), "an access key has 3 to 128 letters, digits, _ and -"),
            (_SECRET_KEY.fullmatch(user.secret_key), "a secret key has 8 to 128 ASCII characters, and no space"),
        ):
            if not valid:
                raise refusal(Code.INVALID_ARGUMENT, rule)
        await self._client.call(USERS, AddUser(user, restore))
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
        await self._client.call(USERS, RemoveUser(name))
        self._cache.clear()

    async def rotate(self, name: str) -> User:
        user = await self._client.call(USERS, RotateUser(name, *self._new_keys()))
        self._cache.clear()
        return user

    async def by_name(self, name: str) -> User | None:
        return await self._client.call(USERS, FindUser("name", name))

    async def by_email(self, email: str) -> User | None:
        return await self._client.call(USERS, FindUser("email", email))

    async def by_access_key(self, access_key: str) -> User | None:
        """An answer is reused for `CACHE_SECONDS` from when it was asked for."""
        now = self._monotonic()
        cached = self._cache.get(access_key)
        if cached and now < cached[0]:
            return cached[1]
        if not _ACCESS_KEY.fullmatch(access_key):
            return None
        user = await self._client.call(USERS, FindUser("access_key", access_key))
        if user:
            self._cache[access_key] = now + CACHE_SECONDS, user
        else:
            self._cache.pop(access_key, None)
        return user

    async def list(self) -> list[User]:
        users: list[User] = []
        while page := await self._client.call(USERS, ListUsers(users[-1].name if users else "")):
            users += page
        return users
