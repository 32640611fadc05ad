"""One run of a method: the object as the method sees it, and the puts and deletes that it yields."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from crushstore.errors import TOO_LARGE, MethodError
from crushstore.placement.cluster_map import Settings
from crushstore.wire.call import MAX_CALL_BYTES, MAX_KEY_BYTES, MAX_VALUE_BYTES
from osd.store.address import CHORE_KEY, pg_holding
from osd.store.records import Records, Row

if TYPE_CHECKING:
    from osd.replication.context import Context
    from osd.replication.leader import Leader


class Transaction:
    __slots__ = ("_context", "_leader", "_prefix", "_records", "changes", "client", "name", "put_bytes")

    def __init__(self, context: Context, leader: Leader | None, name: str, prefix: bytes, client: int) -> None:
        self.name = name
        self.client = client
        self.changes: dict[bytes, Any] = {}  # By address. None deletes.
        self.put_bytes = 0
        self._context = context
        self._leader = leader
        self._records: Records = context.records
        self._prefix = prefix

    def get(self, key: bytes) -> bytes | None:
        address = self._prefix + key
        if address in self.changes:
            value = self.changes[address]
            return None if value is None else bytes(value)
        row = self._records.row(address)
        return None if row is None else self._records.value(row)

    def read(self, key: bytes, offset: int, length: int) -> bytes | None:
        if offset < 0 or length < 0:
            raise ValueError(f"cannot read {length} bytes at {offset}")
        address = self._prefix + key
        if address in self.changes:
            value = self.changes[address]
            return None if value is None else bytes(value[offset : offset + length])
        row = self._records.row(address)
        return None if row is None else self._records.value(row, offset, offset + length)

    def size(self, key: bytes) -> int | None:
        address = self._prefix + key
        if address in self.changes:
            value = self.changes[address]
            return None if value is None else len(value)
        row = self._records.row(address)
        return None if row is None else row[1]

    def scan(self, start: bytes, end: bytes, limit: int, *, reverse: bool = False) -> list[tuple[bytes, bytes]]:
        if self.changes or limit < 0:
            return self._range(start, end, limit, reverse, self._records.value, bytes)
        prefix = self._prefix
        return self._records.items(prefix + start, prefix + min(end, CHORE_KEY), limit, reverse, len(prefix))

    def sizes(self, start: bytes, end: bytes, limit: int, *, reverse: bool = False) -> list[tuple[bytes, int]]:
        return self._range(start, end, limit, reverse, lambda row: row[1], len)

    def _range[Found](
        self,
        start: bytes,
        end: bytes,
        limit: int,
        reverse: bool,
        of_row: Callable[[Row], Found],
        of_change: Callable[[Any], Found],
    ) -> list[tuple[bytes, Found]]:
        skip, limit = len(self._prefix), max(limit, 0)
        start, end = self._prefix + start, self._prefix + min(end, CHORE_KEY)
        changed = {address: value for address, value in self.changes.items() if start <= address < end}
        rows = self._records.rows(start, end, limit + len(changed), reverse)
        if not changed:
            return [(row[0][skip:], of_row(row)) for row in rows]
        stored = {row[0]: row for row in rows if row[0] not in changed}
        addresses = sorted([*stored, *(at for at, value in changed.items() if value is not None)], reverse=reverse)
        return [(at[skip:], of_row(stored[at]) if at in stored else of_change(changed[at])) for at in addresses[:limit]]

    def put(self, key: bytes, value: bytes | memoryview) -> None:
        self.put_bytes += len(value)
        if len(key) > MAX_KEY_BYTES or len(value) > MAX_VALUE_BYTES or self.put_bytes > MAX_CALL_BYTES:
            raise MethodError(
                TOO_LARGE,
                f"a key may have {MAX_KEY_BYTES} bytes, a value {MAX_VALUE_BYTES}, and one call {MAX_CALL_BYTES}",
            )
        self.changes[self._prefix + key] = value

    def delete(self, key: bytes) -> None:
        self.changes[self._prefix + key] = None

    @property
    def settings(self) -> Settings:
        return self._context.map.settings

    @property
    def features(self) -> tuple[str, ...]:
        return self._context.map.features

    @property
    def loss_epoch(self) -> int:
        cluster_map = self._context.map
        if not cluster_map.first_noticed_loss:
            return 0
        epoch = cluster_map.reborn.get(pg_holding(self._prefix, cluster_map.pg_bits), 0)
        return epoch if epoch >= cluster_map.first_noticed_loss else 0

    @property
    def epoch(self) -> int:
        return self._context.epoch

    @property
    def time_ns(self) -> int:
        return self._context.time_ns()

    @property
    def serving_seconds(self) -> float:
        return self._context.monotonic() - self._leader.serving_since if self._leader else 0.0

    @property
    def memory(self) -> dict[Any, Any]:
        return self._leader.memory.setdefault(self.name, {}) if self._leader else {}
