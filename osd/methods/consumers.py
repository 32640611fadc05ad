"""The list of feeds' consumers and of webhooks, and the lease of their runner."""

import msgspec
from msgspec.structs import replace

from crushstore.admin.consumers import (
    FORMAT,
    LEASE_SECONDS,
    NOT_THE_RUNNER,
    ClaimRunner,
    Consumer,
    CountDropped,
    IsRunnerWanted,
    ListConsumers,
    ListWebhooks,
    PutConsumers,
    PutWebhook,
    ReleaseRunner,
    RemoveConsumer,
    RemoveWebhook,
    SaveProgress,
    Webhook,
)
from crushstore.errors import DAMAGED, TOO_LARGE, MethodError
from osd.methods.dispatch import StoredObject, method

_CONSUMER, _PAST = b"c", b"d"  # Followed by the bucket's id and the consumer's name.
_STATE = b"s"  # Followed by the name of its consumer's record.
_REVISION, _RUNNER = b"n", b"r"
_WEBHOOK = b"w"  # Followed by its name.
MAX_WEBHOOKS = 1000
_PAGE, _PAGE_WITH_STATES = 64, 8

_encode = msgspec.msgpack.encode


def _record(bucket_id: int, name: str) -> bytes:
    return _CONSUMER + bucket_id.to_bytes(8) + name.encode()


def _decode(value: bytes) -> Consumer:
    consumer = msgspec.msgpack.decode(value, type=Consumer)
    if consumer.format != FORMAT:
        raise MethodError(DAMAGED, f"a consumer has format {consumer.format}, and this release reads {FORMAT}")
    return consumer


def _load(consumers: StoredObject, bucket_id: int, name: str) -> Consumer | None:
    value = consumers.get(_record(bucket_id, name))
    return _decode(value) if value else None


def _save(consumers: StoredObject, consumer: Consumer) -> None:
    consumers.put(_record(consumer.bucket_id, consumer.name), _encode(consumer))


def _revision(consumers: StoredObject) -> int:
    return int.from_bytes(consumers.get(_REVISION) or b"")


def _revise(consumers: StoredObject) -> None:
    consumers.put(_REVISION, (_revision(consumers) + 1).to_bytes(8))


def _runner(consumers: StoredObject) -> tuple[int, str] | None:
    """The runner that has the lease, and its host. A new term gives the last one a whole lease to be heard again."""
    value = consumers.get(_RUNNER)
    if not value or consumers.serving_seconds > consumers.memory.get(_RUNNER, 0) + LEASE_SECONDS:
        return None
    return msgspec.msgpack.decode(value, type=tuple[int, str])


def _is_runner(consumers: StoredObject, runner: int) -> bool:
    return (holder := _runner(consumers)) is not None and holder[0] == runner


@method
def put_consumers(consumers: StoredObject, call: PutConsumers) -> None:
    for consumer in call.new:
        _save(consumers, consumer)
        consumers.delete(_STATE + _record(consumer.bucket_id, consumer.name))
    for name, config in call.configs.items():
        if old := _load(consumers, call.bucket_id, name):
            _save(consumers, replace(old, config=config))
    _revise(consumers)


@method
def remove_consumer(consumers: StoredObject, call: RemoveConsumer) -> None:
    if (old := _load(consumers, call.bucket_id, call.name)) and old.serial == call.serial:
        consumers.delete(record := _record(call.bucket_id, call.name))
        consumers.delete(_STATE + record)
        _revise(consumers)


@method
def list_consumers(consumers: StoredObject, call: ListConsumers) -> list[Consumer]:
    start = _record(*call.after) + b"\0" if call.after else _record(call.bucket_id or 0, "")
    end = _PAST if call.bucket_id is None else _record(call.bucket_id + 1, "")
    if not call.with_states:
        return [_decode(value) for _, value in consumers.scan(start, end, _PAGE)]
    rows = consumers.scan(start, end, _PAGE_WITH_STATES)
    return [replace(_decode(value), state=consumers.get(_STATE + record) or b"") for record, value in rows]


@method
def save_progress(consumers: StoredObject, call: SaveProgress) -> None:
    if not _is_runner(consumers, call.runner):
        raise MethodError(NOT_THE_RUNNER, "this runner's lease has ended")
    if (old := _load(consumers, call.bucket_id, call.name)) and old.serial == call.serial:
        _save(consumers, replace(old, progress=call.progress))
        if call.state is not None:
            consumers.put(_STATE + _record(call.bucket_id, call.name), call.state)


@method
def count_dropped(consumers: StoredObject, call: CountDropped) -> None:
    for name, count in call.counts.items():
        if old := _load(consumers, call.bucket_id, name):
            _save(consumers, replace(old, dropped=old.dropped + count))


@method
def claim_runner(consumers: StoredObject, call: ClaimRunner) -> int | None:
    if _runner(consumers) is None:
        consumers.put(_RUNNER, _encode((call.runner, call.host)))
    elif not _is_runner(consumers, call.runner):
        return None
    consumers.memory[_RUNNER] = consumers.serving_seconds
    return _revision(consumers)


@method
def release_runner(consumers: StoredObject, call: ReleaseRunner) -> None:
    if _is_runner(consumers, call.runner):
        consumers.delete(_RUNNER)


@method
def is_runner_wanted(consumers: StoredObject, call: IsRunnerWanted) -> bool:
    holder = _runner(consumers)
    return bool(consumers.sizes(_CONSUMER, _PAST, 1)) and (holder is None or holder[1] == call.host)


@method
def put_webhook(consumers: StoredObject, call: PutWebhook) -> None:
    consumers.put(_WEBHOOK + call.webhook.name.encode(), _encode(call.webhook))
    if len(consumers.sizes(_WEBHOOK, _WEBHOOK + b"\xff", MAX_WEBHOOKS + 1)) > MAX_WEBHOOKS:
        raise MethodError(TOO_LARGE, f"a cluster may have {MAX_WEBHOOKS} webhooks")


@method
def remove_webhook(consumers: StoredObject, call: RemoveWebhook) -> None:
    consumers.delete(_WEBHOOK + call.name.encode())


@method
def list_webhooks(consumers: StoredObject, call: ListWebhooks) -> list[Webhook]:
    start = _WEBHOOK + (call.name or "").encode()
    rows = consumers.scan(start, start + (b"\xff" if call.name is None else b"\0"), MAX_WEBHOOKS)
    return [msgspec.msgpack.decode(value, type=Webhook) for _, value in rows]
