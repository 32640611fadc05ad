"""The registry of users, their groups and their further keys.

| Record                     | Holds                                             |
|----------------------------|---------------------------------------------------|
| `u` name                   | a user, with its own key and its groups' names    |
| `f` name NUL access key    | a further key                                     |
| `g` name                   | a group's members                                 |
| `k` access key, `e` email  | the name of the user who has it                   |
| `r` name                   | nothing: the name of a removed user stays reserved|
| `l` sequence, `n`          | an entry of the log, and how many there are       |
"""

import msgspec
from msgspec.structs import replace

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
)
from crushstore.namespace.model.bucket_records import FORMAT, KeyLimits, User
from crushstore.namespace.model.codes import Code, refusal
from crushstore.namespace.model.records import FrozenRecord
from osd.methods.catalogs import LONGEST_NAME, check_format, page
from osd.methods.dispatch import StoredObject, method
from osd.methods.user_log import note

MAX_KEYS = 1000  # Further keys of one user.
MAX_GROUPS = 256  # Of one user.
MAX_MEMBERS = 5000

_FURTHER_KEY, _GROUP, _REMOVED_USER, _USER = b"f", b"g", b"r", b"u"
_INDEXES = {"email": b"e", "access_key": b"k"}

_encode = msgspec.msgpack.encode


class _Key(FrozenRecord, frozen=True):
    format: int
    name: str
    access_key: str
    secret_key: str
    created_ns: int
    limits: KeyLimits


class _Group(FrozenRecord, frozen=True):
    format: int
    name: str
    members: list[str]


def _decode[Stored: (User, _Key, _Group)](value: bytes, kind: type[Stored]) -> Stored:
    stored = msgspec.msgpack.decode(value, type=kind)
    check_format(stored.format)
    return stored


def _record(kind: bytes, name: str) -> bytes:
    return kind + name[:LONGEST_NAME].encode()


def _index_key(by: str, value: str) -> bytes:
    return _record(_INDEXES[by], value.lower() if by == "email" else value)


def _key_record(name: str, access_key: str) -> bytes:
    return _record(_FURTHER_KEY, f"{name}\0{access_key}")


def _user(users: StoredObject, name: str) -> User | None:
    value = users.get(_record(_USER, name))
    return _decode(value, User) if value else None


def _require_user(users: StoredObject, name: str) -> User:
    if user := _user(users, name):
        return user
    raise refusal(Code.NO_SUCH_USER, f"the user {name[:80]} does not exist")


def _group(users: StoredObject, name: str) -> _Group | None:
    value = users.get(_record(_GROUP, name))
    return _decode(value, _Group) if value else None


def _keys_of(users: StoredObject, name: str) -> list[_Key]:
    start = _key_record(name, "")
    return [_decode(value, _Key) for _, value in users.scan(start, start + b"\xff", MAX_KEYS)]


def _with_key(user: User, key: _Key) -> User:
    return replace(
        user, access_key=key.access_key, secret_key=key.secret_key, created_ns=key.created_ns, limits=key.limits
    )


def _index(users: StoredObject, by: str, value: str, name: str) -> None:
    if other := users.get(_index_key(by, value)):
        raise refusal(Code.USER_EXISTS, f"the user {other.decode()} already has that {by.replace('_', ' ')}")
    users.put(_index_key(by, value), name.encode())


def _insert(users: StoredObject, user: User) -> None:
    if _user(users, user.name):
        raise refusal(Code.USER_EXISTS, f"the user {user.name} already exists")
    users.put(_record(_USER, user.name), _encode(user))
    for by in _INDEXES:
        if value := getattr(user, by):
            _index(users, by, value, user.name)


def _take_out(users: StoredObject, name: str) -> User:
    user = _require_user(users, name)
    users.delete(_record(_USER, name))
    for by in _INDEXES:
        users.delete(_index_key(by, getattr(user, by)))
    return user


def _drop_key(users: StoredObject, name: str, access_key: str) -> None:
    users.delete(_key_record(name, access_key))
    users.delete(_index_key("access_key", access_key))


@method
def add_user(users: StoredObject, call: AddUser) -> None:
    """Files, ACLs and policies know a user by name alone, so a removed user's name is kept from anyone new."""
    name = call.user.name
    tombstone = _record(_REMOVED_USER, name)
    removed = users.get(tombstone) is not None
    if removed and not call.restore:
        raise refusal(
            Code.USER_EXISTS,
            f"{name} was the name of a removed user, whose files, grants and policy entries would come with it. "
            f"Choose another name, or bring that same user back with: crushstore user add {name} --restore",
        )
    if call.restore and not removed:
        raise refusal(Code.NO_SUCH_USER, f"there is no removed user {name} to restore")
    if _group(users, name):
        raise refusal(Code.USER_EXISTS, f"{name} is the name of a group")
    _insert(users, call.user)
    if removed:
        users.delete(tombstone)
    note(users, call.actor, "user", f"{'restored' if removed else 'added'} {name}")


@method
def remove_user(users: StoredObject, call: RemoveUser) -> None:
    for group in _require_user(users, call.name).groups:
        leave_group(users, LeaveGroup(group, [call.name], actor=call.actor))
    for key in _keys_of(users, call.name):
        _drop_key(users, key.name, key.access_key)
    _take_out(users, call.name)
    users.put(_record(_REMOVED_USER, call.name), bytes([FORMAT]))
    note(users, call.actor, "user", f"removed {call.name}")


@method
def rotate_user(users: StoredObject, call: RotateUser) -> User:
    user = replace(_take_out(users, call.name), access_key=call.access_key, secret_key=call.secret_key)
    _insert(users, user)
    note(users, call.actor, "user", f"gave {user.name} a new key")
    return user


@method
def find_user(users: StoredObject, call: FindUser) -> User | None:
    if call.by == "name":
        return _user(users, call.value)
    name = users.get(_index_key(call.by, call.value))
    user = _user(users, name.decode()) if name else None
    if user is None or call.by == "email" or user.access_key == call.value:
        return user
    key = users.get(_key_record(user.name, call.value))
    return _with_key(user, _decode(key, _Key)) if key else None


@method
def list_users(users: StoredObject, call: ListUsers) -> list[User]:
    return [_decode(value, User) for value in page(users, _USER, call.after)]


def _set_groups(users: StoredObject, user: User, groups: set[str]) -> None:
    if len(groups) > MAX_GROUPS:
        raise refusal(Code.INVALID_ARGUMENT, f"{user.name} is in {MAX_GROUPS} groups, which is the limit")
    users.put(_record(_USER, user.name), _encode(replace(user, groups=tuple(sorted(groups)))))


@method
def join_group(users: StoredObject, call: JoinGroup) -> None:
    if _user(users, call.group) or users.get(_record(_REMOVED_USER, call.group)):
        raise refusal(Code.USER_EXISTS, f"{call.group} is the name of a user")
    group = _group(users, call.group)
    members = sorted({*call.users, *(group.members if group else ())})
    if len(members) > MAX_MEMBERS:
        raise refusal(Code.INVALID_ARGUMENT, f"a group may have {MAX_MEMBERS} members")
    for name in call.users:
        user = _require_user(users, name)
        _set_groups(users, user, {*user.groups, call.group})
    users.put(_record(_GROUP, call.group), _encode(_Group(FORMAT, call.group, members)))
    note(users, call.actor, "group", f"added {', '.join(call.users) or 'nobody'} to {call.group}")


@method
def leave_group(users: StoredObject, call: LeaveGroup) -> None:
    group = _group(users, call.group)
    if group is None:
        raise refusal(Code.NO_SUCH_USER, f"the group {call.group[:80]} does not exist")
    leaving = set(group.members if call.users is None else call.users)
    if strangers := leaving.difference(group.members):
        raise refusal(Code.NO_SUCH_USER, f"{min(strangers)[:80]} is not in the group {group.name}")
    for name in sorted(leaving):
        user = _require_user(users, name)
        _set_groups(users, user, set(user.groups) - {group.name})
    if call.users is None:
        users.delete(_record(_GROUP, group.name))
    else:
        staying = [name for name in group.members if name not in leaving]
        users.put(_record(_GROUP, group.name), _encode(replace(group, members=staying)))
    note(users, call.actor, "group", f"removed {', '.join(call.users) + ' from ' if call.users else ''}{group.name}")


@method
def list_groups(users: StoredObject, call: ListGroups) -> list[tuple[str, list[str]]]:
    groups = [_decode(value, _Group) for value in page(users, _GROUP, call.after)]
    return [(group.name, group.members) for group in groups]


@method
def add_key(users: StoredObject, call: AddKey) -> User:
    user, live = _require_user(users, call.name), 0
    for old in _keys_of(users, call.name):
        if old.limits.expires_ns is not None and old.limits.expires_ns <= users.time_ns:
            _drop_key(users, old.name, old.access_key)
        else:
            live += 1
    if live >= MAX_KEYS:
        raise refusal(Code.INVALID_ARGUMENT, f"{user.name} has {MAX_KEYS} further keys, which is the limit")
    key = _Key(FORMAT, user.name, call.access_key, call.secret_key, users.time_ns, call.limits)
    _index(users, "access_key", key.access_key, user.name)
    users.put(_key_record(user.name, key.access_key), _encode(key))
    note(users, call.actor, "key", f"added {key.access_key} for {user.name}")
    return _with_key(user, key)


@method
def remove_key(users: StoredObject, call: RemoveKey) -> None:
    user = find_user(users, FindUser("access_key", call.access_key))
    if user is None:
        raise refusal(Code.NO_SUCH_USER, f"there is no key {call.access_key[:128]}. See: crushstore key list")
    if user.limits is None:
        raise refusal(
            Code.INVALID_ARGUMENT,
            f"that is {user.name}'s own key. To replace it, run: crushstore user rotate {user.name}",
        )
    _drop_key(users, user.name, user.access_key)
    note(users, call.actor, "key", f"removed {user.access_key} of {user.name}")


@method
def list_keys(users: StoredObject, call: ListKeys) -> list[User]:
    keys = [_decode(value, _Key) for value in page(users, _FURTHER_KEY, f"{call.after_name}\0{call.after_key}")]
    return [_with_key(_require_user(users, key.name), key) for key in keys]
