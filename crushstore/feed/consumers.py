"""Adding and removing the consumers of a bucket's feed, and waiting for one.

A consumer is recorded before the bucket's settings name it, and forgotten after they cease to. So a shard that writes
entries for one can always find its cursor.
"""

import asyncio
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from crushstore.admin.consumers import (
    CONSUMERS,
    FORMAT,
    Consumer,
    Progress,
    PutConsumers,
    RemoveConsumer,
    list_consumers,
)
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.history.reader import Feed
from crushstore.namespace.model.bucket_records import BucketSettings
from crushstore.namespace.model.codes import Code, refusal
from crushstore.placement.features import Feature, require_feature

_WAIT_SECONDS = 0.05


async def of_bucket(bucket: Bucket) -> dict[str, Consumer]:
    await bucket.refresh()
    names = bucket.info.settings.consumers
    consumers = await list_consumers(bucket.client, bucket.info.id) if names else []
    return {consumer.name: consumer for consumer in consumers if consumer.name in names}


async def change(
    bucket: Bucket, configs: Mapping[str, bytes], removed: Collection[str] = (), *, every_change: bool, ready: bool
) -> None:
    """Remove some consumers, and give others these configs. A new one gets every change that comes after this."""
    client = bucket.client
    require_feature(client.map.features, Feature.FEED, "a feed of changes")
    old, info = await of_bucket(bucket), bucket.info
    added = [name for name in configs if name not in old]
    if configs:
        progress, serial = Progress(await Feed(bucket).end(), ready=ready), bucket.session.new_id()
        new = [
            Consumer(FORMAT, info.name, info.id, name, serial, configs[name], every_change, progress) for name in added
        ]
        await client.call(CONSUMERS, PutConsumers(info.id, new, dict(configs)))

    def with_consumers(settings: BucketSettings) -> BucketSettings:
        return replace(settings, consumers=tuple(sorted({*settings.consumers, *added}.difference(removed))))

    if with_consumers(info.settings) != info.settings:
        await bucket.configure(with_consumers)
    for name in removed:
        if name in old:
            await client.call(CONSUMERS, RemoveConsumer(info.id, name, old[name].serial))


async def add(bucket: Bucket, name: str, config: bytes) -> None:
    """Add a consumer that needs only the latest change of each key, and that is not ready until it says so.

    One that the bucket has already takes the new config, and goes on from where it is.
    """
    await change(bucket, {name: config}, every_change=False, ready=False)


async def _require(bucket: Bucket, name: str) -> Consumer:
    if consumer := (await of_bucket(bucket)).get(name):
        return consumer
    raise refusal(Code.INVALID_ARGUMENT, f"{bucket.name} has no {name}")


async def remove(bucket: Bucket, name: str) -> None:
    await _require(bucket, name)
    await change(bucket, {}, [name], every_change=False, ready=False)


async def wait(bucket: Bucket, name: str) -> None:
    """Return once the consumer is ready, is not stuck, and has had every change that was acknowledged before now."""
    feed = Feed(bucket)
    mark = await feed.end()
    while True:
        progress = (await _require(bucket, name)).progress
        is_past = progress.ready and not progress.stuck and progress.cursor.has_reached(mark)
        # An entry before the mark may have been folded into one after it, but never into one so near the end.
        if is_past and progress.cursor.has_reached(await feed.end(), bucket.session.tuning.fold_entries):
            return
        await asyncio.sleep(_WAIT_SECONDS)
