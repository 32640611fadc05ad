"""The runner in the in-memory rig: its lease, and how it keeps consumers going."""

import asyncio

from crushstore.admin.consumers import CONSUMERS, IsRunnerWanted, list_consumers
from crushstore.errors import CrushstoreError
from crushstore.feed import consumers
from crushstore.feed.running import run
from tests.namespace.rig import play


def test_another_runner_takes_over_and_none_works_beside_it():
    async def scenario(rig, bucket):
        seen, working = [], []

        async def work(job):
            assert not working
            working.append(job)
            try:
                await job.save(job.state + b".")
                job.report(ready=True)
                async for entries in job.batches():
                    seen.extend(entry.key for entry in entries if entry.key)
            finally:
                working.remove(job)

        assert not await bucket.client.call(CONSUMERS, IsRunnerWanted("here"))
        await bucket.put("before", b"")
        await consumers.add(bucket, "copy", b"")
        assert await bucket.client.call(CONSUMERS, IsRunnerWanted("there"))
        runners = [asyncio.create_task(run(rig.namespace(), {"copy": work})) for _ in range(2)]
        await bucket.put("one", b"")
        await consumers.wait(bucket, "copy")
        assert seen == ["one"]
        assert not await bucket.client.call(CONSUMERS, IsRunnerWanted("there"))
        working[0].namespace.client.die()
        await bucket.put("two", b"")
        async with asyncio.timeout(15):
            await consumers.wait(bucket, "copy")
        assert seen == ["one", "two"]
        assert [each.state for each in await list_consumers(bucket.client, with_states=True)] == [b".."]
        for key in ("before", "one", "two"):
            await bucket.delete(key)
        await bucket.remove()
        await asyncio.sleep(30)
        assert not working and not await list_consumers(bucket.client) and not rig.named("/shard/")
        for runner in runners:
            runner.cancel()

    play(scenario)


def test_a_failure_is_shown_with_its_lag_and_the_batch_comes_again():
    async def scenario(rig, bucket):
        seen, failures = [], 0

        async def work(job):
            nonlocal failures
            job.report(ready=True)
            async for entries in job.batches():
                if job.config == b"bad" and any(entry.key for entry in entries):
                    failures += 1
                    raise CrushstoreError("the key is wrong")
                seen.extend(entry.key for entry in entries if entry.key)

        runner = asyncio.create_task(run(rig.namespace(), {"copy": work}))
        await consumers.add(bucket, "copy", b"bad")
        await bucket.put("one", b"")
        await asyncio.sleep(100)
        consumer = (await consumers.of_bucket(bucket))["copy"]
        assert consumer.progress.stuck == "the key is wrong" and 99 < consumer.lag_seconds(rig.time_ns()) < 101
        assert 5 < failures < 15
        await consumers.add(bucket, "copy", b"good")
        await consumers.wait(bucket, "copy")
        await asyncio.sleep(1)
        assert seen == ["one"] and (await consumers.of_bucket(bucket))["copy"].lag_seconds(rig.time_ns()) == 0
        runner.cancel()

    play(scenario)
