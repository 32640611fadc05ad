"""The calls on the registry of users, their groups and their further keys."""

from typing import Literal

from crushstore.namespace.model.actors import Actor
from crushstore.namespace.model.bucket_records import KeyLimits, User
from crushstore.namespace.model.feed import Entry
from crushstore.wire.call import Call


class UserChange[Result](Call[Result], kw_only=True):
    actor: Actor | None = None


class AddUser(UserChange[None]):
    effect = "write"
    user: User
    restore: bool = False


class RotateUser(UserChange[User]):
    effect = "free"
    name: str
    access_key: str
    secret_key: str


class RemoveUser(UserChange[None]):
    effect = "free"
    name: str


class FindUser(Call[User | None]):
    by: Literal["name", "email", "access_key"]
    value: str


class ListUsers(Call[list[User]]):
    after: str


class JoinGroup(UserChange[None]):
    """Makes the group if it is new."""

    effect = "write"
    group: str
    users: list[str]


class LeaveGroup(UserChange[None]):
    effect = "free"
    group: str
    users: list[str] | None  # None removes the group.


class ListGroups(Call[list[tuple[str, list[str]]]]):
    after: str


class AddKey(UserChange[User]):
    effect = "write"
    name: str
    access_key: str
    secret_key: str
    limits: KeyLimits


class RemoveKey(UserChange[None]):
    effect = "free"
    access_key: str


class ListKeys(Call[list[User]]):
    """Each further key as its user with that key, by user and then by access key."""

    after_name: str
    after_key: str


class ReadUserLog(Call[list[Entry]]):
    """A page of the changes to users, groups and keys."""

    after: int
    since_ns: int
