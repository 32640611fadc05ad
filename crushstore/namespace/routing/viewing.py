"""The client through which a snapshot is read, so that no call can reach the live bucket by mistake."""

import asyncio
from typing import Any

from crushstore.client import Client
from crushstore.errors import MethodError
from crushstore.namespace.calls.files import ShardCall
from crushstore.namespace.model.bucket_records import BucketInfo, Snapshot
from crushstore.namespace.model.codes import Code, refusal
from crushstore.wire.call import Call


def read_only(info: BucketInfo) -> MethodError:
    return refusal(Code.READ_ONLY, f"{info.shown_name} is a snapshot, which nobody can change")


class Viewer:
    def __init__(self, client: Client, info: BucketInfo, snapshot: Snapshot) -> None:
        self._client = client
        self._info = info
        self._snapshot = snapshot
        self._has_read = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def follow(self, info: BucketInfo) -> Snapshot:
        """The snapshot in newer settings. Once anything was read, another of the same name will not do."""
        snapshot = info.snapshot_named(self._snapshot.name)
        if self._has_read and (info.id, snapshot.number) != (self._info.id, self._snapshot.number):
            raise refusal(Code.NO_SUCH_SNAPSHOT, f"the snapshot {self._info.shown_name} was removed while it was read")
        self._info, self._snapshot = info.as_of(snapshot), snapshot
        return snapshot

    def _note(self, answer: asyncio.Future[Any]) -> None:
        self._has_read = self._has_read or not (answer.cancelled() or answer.exception())

    def call[Result](self, name: str, call: Call[Result], **options: float) -> asyncio.Future[Result]:
        if not isinstance(call, ShardCall):
            return self._client.call(name, call, **options)
        if call.effect != "read":
            raise read_only(self._info)
        call.snapshot = self._snapshot.number
        answer = self._client.call(name, call, **options)
        answer.add_done_callback(self._note)
        return answer
