"""Adding, listing, waiting for, removing and restoring mirrors."""

import asyncio
import builtins
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from crushstore.admin.consumers import Consumer, list_consumers
from crushstore.errors import CrushstoreError
from crushstore.feed import consumers
from crushstore.mirror import adoption, restoring
from crushstore.mirror.state import decode_state
from crushstore.mirror.store.s3 import open_store
from crushstore.mirror.target import FORMAT, Config, Target, decode_config
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.codes import Code, refusal
from crushstore.placement.features import Feature, require_feature

NAME = "mirror"
_RELEASE_SECONDS = 10


@dataclass(frozen=True)
class Mirror:
    bucket: str
    target: str
    keep_deleted: bool
    state: str  # "first copy", "stuck", "behind" or "up to date".
    lag_seconds: float
    stuck: str
    left_out: dict[str, str]  # Each file that it cannot copy, and why.


def _describe(consumer: Consumer, now_ns: int) -> Mirror:
    config, progress, lag = decode_config(consumer.config), consumer.progress, round(consumer.lag_seconds(now_ns), 3)
    state = "stuck" if progress.stuck else "first copy" if not progress.ready else "behind" if lag else "up to date"
    left_out = decode_state(consumer.state).left_out
    return Mirror(consumer.bucket, config.target.name, config.keep_deleted, state, lag, progress.stuck, left_out)


class Mirrors:
    """It works only on the cluster's hosts, since a mirror makes them send files to any address."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._client = namespace.client

    async def _bucket(self, name: str) -> tuple[Bucket, Consumer | None]:
        bucket = await self._namespace.bucket(name, fresh=True)
        if bucket.info.viewed:
            raise refusal(Code.READ_ONLY, f"{bucket.name} is a snapshot. Name its bucket, {bucket.info.name}")
        return bucket, (await consumers.of_bucket(bucket)).get(NAME)

    async def add(self, name: str, target: Target, *, keep_deleted: bool = False, delete_others: bool = False) -> bool:
        """False if the bucket had this very mirror, which now has the new key. `adoption.claim` has the refusals."""
        require_feature(self._client.map.features, Feature.FEED, "a mirror")
        bucket, old = await self._bucket(name)
        if old and ((had := decode_config(old.config)).target.name, had.keep_deleted) != (target.name, keep_deleted):
            raise refusal(
                Code.EXISTS,
                f"{name} already has a mirror, at {had.target.name}{' with --keep-deleted' * had.keep_deleted}.\n"
                f"To change more than its key, first run: crushstore mirror remove {name}",
            )
        async with open_store(target, self._client.environment) as store:
            if not old or await store.find() is None:
                await adoption.claim(bucket, store, may_have_others=keep_deleted or delete_others)
        await consumers.add(bucket, NAME, msgspec.msgpack.encode(Config(FORMAT, target, keep_deleted)))
        return not old

    async def list(self) -> builtins.list[Mirror]:
        """In the order of their buckets' names. No key is in it."""
        found = await list_consumers(self._client, with_states=True)
        mirrors = [_describe(each, self._client.environment.time_ns()) for each in found if each.name == NAME]
        return sorted(mirrors, key=lambda mirror: mirror.bucket)

    async def wait(
        self, name: str, seconds: float | None = None, on_stuck: Callable[[str], object] | None = None
    ) -> None:
        """Return once the mirror has every change that was acknowledged before this call."""
        bucket, consumer = await self._bucket(name)
        why = ""
        waiting = asyncio.ensure_future(consumers.wait(bucket, NAME))
        try:
            # A time of 0 still gets one look.
            async with asyncio.timeout(None if seconds is None else max(seconds, 0.5)):
                while not waiting.done():
                    before, why = why, consumer.progress.stuck if consumer else ""
                    if on_stuck and why and why != before:
                        on_stuck(why)
                    if not (await asyncio.wait([waiting], timeout=1))[0]:
                        consumer = (await consumers.of_bucket(bucket)).get(NAME)
            waiting.result()
        except TimeoutError:
            raise CrushstoreError(
                f"the mirror of {name} has not caught up after {seconds:g} s{f': {why}' * bool(why)}"
            ) from None
        finally:
            waiting.cancel()

    async def remove(self, name: str) -> bool:
        """Stop copying, and forget the key. The target keeps its files. False if it could not be told."""
        bucket, consumer = await self._bucket(name)
        if consumer is None:
            raise refusal(Code.INVALID_ARGUMENT, f"{name} has no mirror")
        await consumers.remove(bucket, NAME)
        try:
            async with (
                asyncio.timeout(_RELEASE_SECONDS),
                open_store(decode_config(consumer.config).target, self._client.environment) as store,
            ):
                await adoption.release(bucket, store)
        except CrushstoreError, TimeoutError:
            return False
        return True

    async def restore(self, target: Target, name: str, advance: restoring.Advance | None = None) -> restoring.Restored:
        """Fill a bucket, which is made if it is missing. `advance` gets each number of bytes that has arrived."""
        return await restoring.restore(self._namespace, target, name, advance)
