"""What snapshots see of a shard.

Snapshots are numbered from 1, and a head or a run notes how many had been taken when it was `born`. Snapshot n sees a
head that was born before it, and had not changed by then. A head that changes is filed under the newest snapshot, and
so is garbage that a snapshot sees. When that snapshot goes, they pass to the one before it, or go too.
"""

from typing import Any

from crushstore.namespace.model.records import ACL_ATTRIBUTE, Details, Head
from osd.methods.dispatch import StoredObject
from osd.methods.shard.kinds import HEAD, NULL, PART, PRESERVED, UPLOAD, VERSION, decode_head, encode

_UNSEEN = (VERSION, NULL, UPLOAD, PART)
_NUMBER_BYTES = 4


def preserved_record(key: bytes, snapshot: int) -> bytes:
    return PRESERVED + key + b"\0" + snapshot.to_bytes(_NUMBER_BYTES)


def _rules_now(then: Head, now: Head | None) -> Details:
    """A file that is gone grants nothing."""
    if now is None:
        return Details(then.details.owner, tags=then.details.tags)
    acl = {name: value for name, value in now.details.attributes.items() if name == ACL_ATTRIBUTE}
    return Details(now.details.owner, attributes=acl, tags=now.details.tags)


class Past:
    """A shard's object as a snapshot sees it, so that a read is written once for both.

    A scan gives an empty value for a key that the snapshot does not see. Its cost then follows its rows.
    """

    def __init__(self, stored: StoredObject, snapshot: int) -> None:
        self._stored = stored
        self._snapshot = snapshot

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stored, name)

    def _sees(self, value: bytes | None) -> bytes:
        return value if value and decode_head(value).born < self._snapshot else b""

    def _preserved(self, key: bytes) -> bytes:
        rows = self._stored.scan(preserved_record(key, self._snapshot), PRESERVED + key + b"\1", 1)
        return self._sees(rows[0][1]) if rows else b""

    def get(self, record: bytes) -> bytes | None:
        if record[:1] in _UNSEEN:
            return None
        value = self._stored.get(record)
        if record[:1] != HEAD or self._sees(value):
            return value
        if not (preserved := self._preserved(record[1:])):
            return None
        head = decode_head(preserved)
        head.live = _rules_now(head, decode_head(value) if value else None)
        return encode(head)

    def _preserved_keys(self, start: bytes, end: bytes, limit: int) -> list[bytes]:
        """The first keys in this range that have preserved heads."""
        keys: dict[bytes, None] = {}
        # A position that ends in NUL is just past a key, and so must be past all its records.
        low = PRESERVED + (start[:-1] + b"\1" if start.endswith(b"\0") else start)
        while len(keys) < limit:
            rows = self._stored.sizes(low, PRESERVED + end, limit)
            keys |= dict.fromkeys(record[1 : -1 - _NUMBER_BYTES] for record, _ in rows)
            if len(rows) < limit:
                break
            low = rows[-1][0][: -1 - _NUMBER_BYTES] + b"\1"
        return list(keys)

    def scan(self, start: bytes, end: bytes, limit: int, *, reverse: bool = False) -> list[tuple[bytes, bytes]]:
        if start[:1] in _UNSEEN:
            return []
        rows = self._stored.scan(start, end, limit, reverse=reverse)
        if start[:1] != HEAD:
            return rows
        seen = {record: self._sees(value) for record, value in rows}
        changed = {HEAD + key for key in self._preserved_keys(start[1:], end[1:], limit)}
        return [
            (record, seen.get(record) or (self._preserved(record[1:]) if record in changed else b""))
            for record in sorted(seen.keys() | changed)[:limit]
        ]

    def sizes(self, start: bytes, end: bytes, limit: int, *, reverse: bool = False) -> list[tuple[bytes, int]]:
        return [(record, len(value)) for record, value in self.scan(start, end, limit, reverse=reverse)]
