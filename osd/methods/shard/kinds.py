"""The kinds of record in a shard.

A new kind is a row of `KINDS`, which splits and a bucket's removal go by. Write one only once its `Feature` is on.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import msgspec

from crushstore.namespace.model.garbage import Entry, decode_entry
from crushstore.namespace.model.names import ROOT_ID
from crushstore.namespace.model.places import Places, place_by_folder
from crushstore.namespace.model.records import Head, Part, Usage
from crushstore.namespace.model.trash import Trashed

HEAD = b"h"  # key: the current head, never a delete marker.
VERSION = b"v"  # key NUL sequence, newest first: an older version, or a delete marker.
NULL = b"n"  # key: where among the versions the null one is.
UPLOAD = b"m"  # key NUL upload: a multipart upload.
PART = b"p"  # key NUL upload number: one of its parts.
HINT = b"d"  # folder: there may be keys under it.
BODY = b"b"  # number, place: a small file's bytes, or a page of runs.
GARBAGE = b"g"  # id, place: a garbage entry.
LATE = b"l"  # id, place: a reservation that was collected, and will be once more.
TRASH = b"z"  # sequence, place: a head that was deleted or replaced.
PRESERVED = b"x"  # key NUL snapshot: the head that it sees, with a body and pages of its own.
CHANGED = b"y"  # snapshot key: the key has changed since.
WAITING = b"w"  # snapshot sequence, place: a garbage entry for chunks that it sees.
FEED = b"j"  # sequence, place: an entry of the feed.
LATEST = b"q"  # digest of a key, place: which entry stands for all that key's earlier ones.
FENCE = b"f"  # move: its fence.
STAGED = b"t"  # move key: a head that the move has staged.
STATE = b"s"
LEDGER = b"u"

HEAD_BYTES = 256  # What a head is taken to cost.
FEED_BYTES = 64  # What an entry is taken to cost, besides its value.

encode = msgspec.msgpack.Encoder().encode
decode_trashed = msgspec.msgpack.Decoder(Trashed).decode
decode_head = msgspec.msgpack.Decoder(Head).decode
decode_part = msgspec.msgpack.Decoder(Part).decode


def head_usage(head: Head) -> Usage:
    if head.delete_marker or head.link or head.file_id == ROOT_ID:
        return Usage(0, 0, HEAD_BYTES + head.body_bytes)
    return Usage(1, head.size - head.shared_bytes, HEAD_BYTES + head.body_bytes)


def part_usage(part: Part) -> Usage:
    return Usage(bytes=part.size, shard_bytes=HEAD_BYTES)


def trash_usage(trashed: Trashed) -> Usage:
    body_bytes = trashed.head.body_bytes if trashed.head else 0
    size = body_bytes + trashed.garbage.size if trashed.garbage else body_bytes
    return Usage(0, 0, HEAD_BYTES + body_bytes, trash_records=1, trash_bytes=size)


def preserved_usage(head: Head) -> Usage:
    return Usage(0, 0, HEAD_BYTES + head.body_bytes, snapshot_bytes=head.body_bytes)


def waiting_usage(entry: Entry) -> Usage:
    return Usage(snapshot_bytes=entry.size)


def head_with_bodies(value: bytes, renumber: Callable[[int], int]) -> bytes:
    head = decode_head(value)
    head.body = head.body and renumber(head.body)
    head.pages = tuple(msgspec.structs.replace(page, body=renumber(page.body)) for page in head.pages)
    return msgspec.msgpack.encode(head)


@dataclass(frozen=True)
class Kind:
    # Where the record's name has its key, or that key's place. Splits and conversions move it with its key.
    place: Literal["key", "key before NUL", "key after snapshot", "hash at end", "folder", "shard's own"]
    # "refused": a bucket that has one under a user's key cannot be removed. "swept": the sweep undoes it.
    # "dropped": the sweep deletes it. "awaited": the shard stays until it is gone. "follows": it goes with its owner.
    on_removal: Literal["refused", "swept", "dropped", "awaited", "follows"]
    # What a value adds to the ledger, so that a split can count what it hands over.
    usage: Callable[[bytes], Usage] | None = None
    # The value with other numbers for the bodies that it names, so that a conversion can take those along.
    with_bodies: Callable[[bytes, Callable[[int], int]], bytes] | None = None


KINDS = {
    HEAD: Kind("key", "refused", lambda value: head_usage(decode_head(value)), head_with_bodies),
    VERSION: Kind("key before NUL", "refused", lambda value: head_usage(decode_head(value)), head_with_bodies),
    NULL: Kind("key", "follows"),
    UPLOAD: Kind("key before NUL", "swept"),
    PART: Kind("key before NUL", "follows", lambda value: part_usage(decode_part(value))),
    HINT: Kind("folder", "dropped"),
    BODY: Kind("hash at end", "follows"),
    GARBAGE: Kind("hash at end", "awaited", lambda value: decode_entry(value).usage),
    LATE: Kind("hash at end", "awaited"),
    TRASH: Kind("hash at end", "awaited", lambda value: trash_usage(decode_trashed(value))),
    PRESERVED: Kind("key before NUL", "follows", lambda value: preserved_usage(decode_head(value))),
    CHANGED: Kind("key after snapshot", "awaited"),
    WAITING: Kind("hash at end", "awaited", lambda value: waiting_usage(decode_entry(value))),
    FEED: Kind("hash at end", "dropped", lambda value: Usage(shard_bytes=FEED_BYTES + len(value))),
    LATEST: Kind("hash at end", "dropped"),
    FENCE: Kind("shard's own", "awaited"),
    STAGED: Kind("shard's own", "follows"),
    STATE: Kind("shard's own", "follows"),
    LEDGER: Kind("shard's own", "follows"),
}


def kinds_that_are(*on_removal: str) -> list[bytes]:
    return sorted(letter for letter, kind in KINDS.items() if kind.on_removal in on_removal)


def key_of_record(record: bytes) -> bytes | None:
    """None if the record's name holds no key."""
    match KINDS[record[:1]].place:
        case "key":
            return record[1:]
        case "key before NUL":
            return record[1 : record.index(0, 2)]  # A shared head's key begins with a NUL.
        case "key after snapshot":
            return record[5:]
    return None


def place_of_record(places: Places, record: bytes) -> int | None:
    """The place of the key that a record belongs to. None if it belongs to the shard itself."""
    match KINDS[record[:1]].place:
        case "hash at end":
            return int.from_bytes(record[-4:])
        case "folder":
            return place_by_folder(record[1:])
    key = key_of_record(record)
    return None if key is None else places.of_key(key)
