"""Sends a bucket's events to one webhook: many keys at once, and each key's in order."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable

from crushstore.admin.consumers import CONSUMERS, ListWebhooks, Webhook
from crushstore.errors import CrushstoreError
from crushstore.feed.events import message_of
from crushstore.feed.jobs import Job
from crushstore.feed.notifications import decode_config
from crushstore.namespace.model.bucket_records import NOTIFY
from crushstore.tasks import for_each

type Post = Callable[[Webhook, bytes], Awaitable[str]]  # Returns why the receiver did not take it, or nothing.

ANSWER_SECONDS = 10
_AT_ONCE = 16
_BATCH_ENTRIES = 64  # From each shard. A runner that dies sends at most one batch again.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 15.0


@contextlib.asynccontextmanager
async def poster() -> AsyncIterator[Post]:
    import aiohttp  # Slow to import, and only the runner needs it.

    trust: dict[str, ssl.SSLContext] = {}

    async def post(webhook: Webhook, message: bytes) -> str:
        if webhook.authority not in trust:
            trust[webhook.authority] = ssl.create_default_context(cadata=webhook.authority or None)
        try:
            async with session.post(
                webhook.url, data=message, allow_redirects=False, ssl=trust[webhook.authority]
            ) as response:
                return "" if 200 <= response.status < 300 else f"it answers with HTTP {response.status}"
        except aiohttp.ClientConnectorError as error:
            return f"it cannot be reached: {error.os_error}"
        except TimeoutError:
            return f"it does not answer within {ANSWER_SECONDS} s"
        except aiohttp.ClientError as error:
            return (
                f"its answer is broken ({type(error).__name__})"  # The text would have the URL, and any secret in it.
            )

    async with aiohttp.ClientSession(
        headers={"Content-Type": "application/json", "User-Agent": "crushstore"},
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(ANSWER_SECONDS),
    ) as session:
        yield post


class _Courier:
    def __init__(self, job: Job, post: Post) -> None:
        self._job = job
        self._post = post
        self._name = job.name.removeprefix(NOTIFY)
        self._failing = 0

    async def look_up(self) -> Webhook:
        for webhook in await self._job.namespace.client.call(CONSUMERS, ListWebhooks(self._name)):
            return webhook
        raise CrushstoreError(f"there is no webhook {self._name}")

    async def send(self, webhook: Webhook, messages: list[bytes]) -> None:
        for message in messages:
            if why := await self._post(webhook, message):
                await self._insist(message, why)

    async def _insist(self, message: bytes, why: str) -> None:
        self._failing += 1
        pause_seconds = _FIRST_PAUSE_SECONDS
        while why:
            self._job.report(stuck=f"the webhook {self._name} takes no events: {why}")
            await asyncio.sleep(pause_seconds)
            pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)
            why = await self._post(await self.look_up(), message)
        self._failing -= 1
        if not self._failing:
            self._job.report(stuck="")

    async def deliver(self, messages: dict[str, list[bytes]]) -> None:
        webhook = await self.look_up()
        await for_each(messages.values(), lambda each: self.send(webhook, each), _AT_ONCE)


async def work(job: Job) -> None:
    rules = list(decode_config(job.config).rules.values())
    async with poster() as post:
        courier = _Courier(job, post)
        async for entries in job.batches(_BATCH_ENTRIES):
            messages: dict[str, list[bytes]] = {}
            for entry in entries:
                if message := message_of(entry, job.bucket.info, rules):
                    messages.setdefault(entry.key, []).append(message)
            if messages:
                await courier.deliver(messages)
            job.report(stuck="")
