"""The record in which a move is decided, and the chore that settles moves whose clients are gone."""

import msgspec

from crushstore.client import Client
from crushstore.namespace.calls.moves import (
    BeginMove,
    DecideMove,
    EndMove,
    ListMoves,
    MoveId,
    RenewMove,
    ResolveMove,
    Verdict,
)
from crushstore.namespace.model.bucket_records import FORMAT
from crushstore.namespace.model.records import Record
from crushstore.namespace.routing.patience import settle
from crushstore.namespace.routing.tuning import Tuning
from crushstore.tasks import gather_all
from osd.methods.catalogs import register
from osd.methods.dispatch import CHORE_KEY, ChoreReport, StoredObject, chore, method

_MOVE = b"m"
_CHORE = b"moves"


class MoveRecord(Record):
    format: int
    shards: list[str]
    stall_seconds: float
    verdict: Verdict | None = None


def _load(home: StoredObject, number: int) -> MoveRecord | None:
    value = home.get(_MOVE + number.to_bytes(8))
    return msgspec.msgpack.decode(value, type=MoveRecord) if value else None


def _save(home: StoredObject, number: int, record: MoveRecord) -> None:
    home.put(_MOVE + number.to_bytes(8), msgspec.msgpack.encode(record))


@method
def begin_move(home: StoredObject, call: BeginMove) -> None:
    _save(home, call.number, MoveRecord(FORMAT, call.shards, call.stall_seconds))
    if home.get(CHORE_KEY) is None:
        home.put(CHORE_KEY, _CHORE)
    home.memory[call.number] = home.serving_seconds


@method
def renew_move(home: StoredObject, call: RenewMove) -> None:
    if _load(home, call.number):
        home.memory[call.number] = home.serving_seconds


@method
def decide_move(home: StoredObject, call: DecideMove) -> bool:
    record = _load(home, call.number)
    if record is None:
        return False
    if record.verdict is None:
        record.verdict = call.verdict
        if call.verdict.commit and call.verdict.info and not register(home, call.verdict.info, call.verdict):
            record.verdict = Verdict(False, call.verdict.shards)
        _save(home, call.number, record)
    return record.verdict.commit


@method
def resolve_move(home: StoredObject, call: ResolveMove) -> Verdict | None:
    record = _load(home, call.number)
    if record is None:
        return Verdict(False)
    if record.verdict is None and home.serving_seconds > home.memory.get(call.number, 0) + record.stall_seconds:
        record.verdict = Verdict(False, record.shards)
        _save(home, call.number, record)
    return record.verdict


@method
def end_move(home: StoredObject, call: EndMove) -> None:
    home.delete(_MOVE + call.number.to_bytes(8))
    home.memory.pop(call.number, None)


@method
def list_moves(home: StoredObject, call: ListMoves) -> list[int]:
    numbers = [int.from_bytes(key[1:]) for key, _ in home.sizes(_MOVE, _MOVE + b"\xff", 256)]
    if not numbers:
        home.delete(CHORE_KEY)
    return numbers


@chore(_CHORE)
async def settle_moves(client: Client, home: str) -> ChoreReport:
    numbers = await client.call(home, ListMoves())
    await gather_all(settle(client, MoveId(home, number), None, Tuning.batch_records) for number in numbers)
    return ChoreReport(2.0)
