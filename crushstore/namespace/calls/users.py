"""The calls on the registry of users, their groups and their further keys."""

from typing import Literal

from crushstore.namespace.model.bucket_records import KeyLimits, User
from crushstore.wire.call import Call


class AddUser(Call[None]):
    effect = "write"
    user: User
    restore: bool = False


class RotateUser(Call[User]):
    effect = "free"
    name: str
    access_key: str
    secret_key: str


class RemoveUser(Call[None]):
    effect = "free"
    name: str


class FindUser(Call[User | None]):
    by: Literal["name", "email", "access_key"]
    value: str


class ListUsers(Call[list[User]]):
    after: str


class JoinGroup(Call[None]):
    """Makes the group if it is new."""

    effect = "write"
    group: str
    users: list[str]


class LeaveGroup(Call[None]):
    effect = "free"
    group: str
    users: list[str] | None  # None removes the group.


class ListGroups(Call[list[tuple[str, list[str]]]]):
    after: str


class AddKey(Call[User]):
    effect = "write"
    name: str
    access_key: str
    secret_key: str
    limits: KeyLimits


class RemoveKey(Call[None]):
    effect = "free"
    access_key: str


class ListKeys(Call[list[User]]):
    """Each further key as its user with that key, by user and then by access key."""

    after_name: str
    after_key: str
