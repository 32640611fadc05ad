"""The registries of buckets and of users: ordinary objects, which clients cache."""

import msgspec

from crushstore.errors import DAMAGED, MethodError
from crushstore.namespace.calls.catalogs import (
    AddUser,
    FindUser,
    GetBucket,
    ListBucketIds,
    ListBuckets,
    ListUsers,
    NoteBucketId,
    RemoveUser,
    RestoreBucket,
    RotateUser,
)
from crushstore.namespace.calls.moves import Verdict
from crushstore.namespace.model.bucket_records import FORMAT, BucketInfo, User
from crushstore.namespace.model.codes import Code, refusal
from osd.methods.dispatch import StoredObject, method

_BUCKET, _ID, _REMOVED_USER, _USER = b"b", b"i", b"r", b"u"
_INDEXES = {"email": b"e", "access_key": b"k"}
_PAGE = 200
_LONGEST_NAME = 1024

_encode = msgspec.msgpack.encode


def _check_format(found: int) -> None:
    if found != FORMAT:
        raise MethodError(DAMAGED, f"the registry has format {found}, and this release reads {FORMAT}")


def _decode_bucket(value: bytes) -> BucketInfo:
    info = msgspec.msgpack.decode(value, type=BucketInfo)
    _check_format(info.format)
    return info


def _decode_user(value: bytes) -> User:
    user = msgspec.msgpack.decode(value, type=User)
    _check_format(user.format)
    return user


def _page(registry: StoredObject, kind: bytes, after: str) -> list[bytes]:
    return [value for _, value in registry.scan(kind + after.encode() + b"\0", kind + b"\xff", _PAGE)]


def _bucket(registry: StoredObject, name: str) -> BucketInfo | None:
    value = registry.get(_BUCKET + name[:_LONGEST_NAME].encode())
    return _decode_bucket(value) if value else None


def register(registry: StoredObject, info: BucketInfo, verdict: Verdict) -> bool:
    """Apply a move's verdict, in the commit that decides it. False means that another bucket has the name."""
    old = _bucket(registry, info.name)
    if old and old.id != info.id:
        return False
    if verdict.removes:
        registry.delete(_BUCKET + info.name.encode())
    else:
        registry.put(_BUCKET + info.name.encode(), _encode(info))
    return True


@method
def get_bucket(registry: StoredObject, call: GetBucket) -> BucketInfo:
    if info := _bucket(registry, call.name):
        return info
    raise refusal(Code.NO_SUCH_BUCKET, f"the bucket {call.name[:80]} does not exist")


@method
def list_buckets(registry: StoredObject, call: ListBuckets) -> list[BucketInfo]:
    replace = msgspec.structs.replace
    infos = map(_decode_bucket, _page(registry, _BUCKET, call.after))
    return [replace(info, settings=replace(info.settings, documents={})) for info in infos]


@method
def restore_bucket(registry: StoredObject, call: RestoreBucket) -> bool:
    return _bucket(registry, call.info.name) is None and register(registry, call.info, Verdict(True))


@method
def note_bucket_id(ids: StoredObject, call: NoteBucketId) -> None:
    if call.exists:
        ids.put(_ID + call.id.to_bytes(8), bytes([FORMAT]))
    else:
        ids.delete(_ID + call.id.to_bytes(8))


@method
def list_bucket_ids(ids: StoredObject, call: ListBucketIds) -> list[int]:
    return [int.from_bytes(key[1:]) for key, _ in ids.sizes(_ID + (call.after + 1).to_bytes(8), _ID + b"\xff", _PAGE)]


def _index_key(by: str, value: str) -> bytes:
    return _INDEXES[by] + (value.lower() if by == "email" else value)[:_LONGEST_NAME].encode()


def _user(users: StoredObject, name: str) -> User | None:
    value = users.get(_USER + name[:_LONGEST_NAME].encode())
    return _decode_user(value) if value else None


def _insert(users: StoredObject, user: User) -> None:
    if _user(users, user.name):
        raise refusal(Code.USER_EXISTS, f"the user {user.name} already exists")
    users.put(_USER + user.name.encode(), _encode(user))
    for by in _INDEXES:
        if value := getattr(user, by):
            if other := users.get(_index_key(by, value)):
                raise refusal(Code.USER_EXISTS, f"the user {other.decode()} already has that {by.replace('_', ' ')}")
            users.put(_index_key(by, value), user.name.encode())


def _take_out(users: StoredObject, name: str) -> User:
    user = _user(users, name)
    if user is None:
        raise refusal(Code.NO_SUCH_USER, f"the user {name[:80]} does not exist")
    users.delete(_USER + name.encode())
    for by in _INDEXES:
        users.delete(_index_key(by, getattr(user, by)))
    return user


@method
def add_user(users: StoredObject, call: AddUser) -> None:
    """Files, ACLs and policies know a user by name alone, so a removed user's name is kept from anyone new."""
    name = call.user.name
    tombstone = _REMOVED_USER + name.encode()
    removed = users.get(tombstone) is not None
    if removed and not call.restore:
        raise refusal(
            Code.USER_EXISTS,
            f"{name} was the name of a removed user, whose files, grants and policy entries would come with it. "
            f"Choose another name, or bring that same user back with: crushstore user add {name} --restore",
        )
    if call.restore and not removed:
        raise refusal(Code.NO_SUCH_USER, f"there is no removed user {name} to restore")
    _insert(users, call.user)
    if removed:
        users.delete(tombstone)


@method
def remove_user(users: StoredObject, call: RemoveUser) -> None:
    _take_out(users, call.name)
    users.put(_REMOVED_USER + call.name.encode(), bytes([FORMAT]))


@method
def rotate_user(users: StoredObject, call: RotateUser) -> User:
    user = msgspec.structs.replace(_take_out(users, call.name), access_key=call.access_key, secret_key=call.secret_key)
    _insert(users, user)
    return user


@method
def find_user(users: StoredObject, call: FindUser) -> User | None:
    if call.by == "name":
        return _user(users, call.value)
    name = users.get(_index_key(call.by, call.value))
    return _user(users, name.decode()) if name else None


@method
def list_users(users: StoredObject, call: ListUsers) -> list[User]:
    return [_decode_user(value) for value in _page(users, _USER, call.after)]
