"""The operator's webhooks, and the rules by which a bucket's events go to them.

A bucket has one consumer for each webhook that it names, so a dead receiver holds up no other.
"""

import builtins
import itertools
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

import msgspec

from crushstore.admin.consumers import (
    CONSUMERS,
    FORMAT,
    Consumer,
    ListWebhooks,
    PutWebhook,
    RemoveWebhook,
    Webhook,
    list_consumers,
)
from crushstore.feed import consumers
from crushstore.feed.events import EVENTS, Rule
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket
from crushstore.namespace.model.bucket_records import NOTIFY
from crushstore.namespace.model.codes import Code, refusal
from crushstore.placement.features import Feature, require_feature

ARN_PREFIX = "arn:aws:sqs:::"
MAX_RULES = 100
_MAX_TEXT = 1024


class Config(msgspec.Struct, array_like=True):
    format: int
    rules: dict[int, Rule]  # By their places among all of the bucket's.


def decode_config(data: bytes) -> Config:
    return msgspec.msgpack.decode(data, type=Config)


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not (is_valid and re.fullmatch(r"[!-~]{1,2048}", url)):
        raise refusal(
            Code.INVALID_ARGUMENT, "a webhook's address is an http:// or https:// URL, in ASCII with no space"
        )


class WebhookRow(msgspec.Struct):
    name: str
    url: str  # Without a user, a password or a query.
    arn: str
    buckets: list[str]
    lag_seconds: float
    dropped: int
    stuck: str


def _users(found: list[Consumer], webhook: str) -> list[Consumer]:
    return [each for each in found if each.name == NOTIFY + webhook]


def _row(webhook: Webhook, users: list[Consumer], now_ns: int) -> WebhookRow:
    parts = urlsplit(webhook.url)
    return WebhookRow(
        webhook.name,
        f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}",
        ARN_PREFIX + webhook.name,
        sorted(each.bucket for each in users),
        round(max((each.lag_seconds(now_ns) for each in users), default=0), 3),
        sum(each.dropped for each in users),
        max((each.progress.stuck for each in users), default=""),
    )


class Webhooks:
    """It works only on the cluster's hosts, since a webhook makes them send requests to any address."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._client = namespace.client

    async def add(self, name: str, url: str, *, authority: str = "") -> None:
        """One that exists takes the new address, and its backlog goes there. `authority` is PEM text to trust."""
        require_feature(self._client.map.features, Feature.FEED, "a webhook")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,80}", name):
            raise refusal(Code.INVALID_ARGUMENT, f"{name[:80]!r} cannot name a webhook: use letters, digits, _ and -")
        _check_url(url)
        await self._client.call(CONSUMERS, PutWebhook(Webhook(FORMAT, name, url, authority)))

    async def list(self) -> builtins.list[Webhook]:
        return await self._client.call(CONSUMERS, ListWebhooks()) if Feature.FEED in self._client.map.features else []

    async def describe(self) -> builtins.list[WebhookRow]:
        found, now_ns = await list_consumers(self._client), self._client.environment.time_ns()
        return [_row(webhook, _users(found, webhook.name), now_ns) for webhook in await self.list()]

    async def remove(self, name: str) -> None:
        """Buckets lose the rules that name it, and the events that wait for it."""
        if all(webhook.name != name for webhook in await self.list()):
            raise refusal(Code.INVALID_ARGUMENT, f"there is no webhook {name[:80]}. See: crushstore notify list")
        for consumer in _users(await list_consumers(self._client), name):
            bucket = await self._namespace.bucket(consumer.bucket)
            await consumers.change(bucket, {}, [consumer.name], every_change=True, ready=True)
        await self._client.call(CONSUMERS, RemoveWebhook(name))


async def _configs(bucket: Bucket) -> dict[str, Config]:
    found = await consumers.of_bucket(bucket)
    return {name: decode_config(each.config) for name, each in found.items() if name.startswith(NOTIFY)}


async def rules_of(bucket: Bucket) -> list[Rule]:
    placed = (pair for config in (await _configs(bucket)).values() for pair in config.rules.items())
    return [rule for _, rule in sorted(placed, key=lambda pair: pair[0])]


def _check(rules: Sequence[Rule], webhooks: set[str]) -> None:
    def refuse(why: str) -> None:
        raise refusal(Code.INVALID_ARGUMENT, why)

    if len(rules) > MAX_RULES:
        refuse(f"a bucket may have {MAX_RULES} rules for notifications")
    for rule in rules:
        if max(map(len, (rule.id, rule.prefix, rule.suffix))) > _MAX_TEXT:
            refuse(f"a rule's id, prefix and suffix may each have {_MAX_TEXT} characters")
        if rule.webhook not in webhooks:
            refuse(f"there is no webhook {rule.webhook[:80]!r}. The operator adds one with: crushstore notify add")
        if unknown := [event for event in rule.events or ("",) if event not in EVENTS]:
            refuse(f"{unknown[0][:80]!r} is not an event that is sent here")
    for one, other in itertools.combinations(rules, 2):
        if one.id == other.id:
            refuse(f"two rules have the id {one.id[:80]!r}")
        if one.webhook == other.webhook and one.overlaps(other):
            refuse(f"the rules {one.id[:80]!r} and {other.id[:80]!r} overlap, so an event would be sent twice")


async def set_rules(namespace: Namespace, bucket: Bucket, rules: Sequence[Rule]) -> None:
    """Replace them all. A webhook that is still named keeps its backlog."""
    bucket.require_writable()
    _check(rules, {webhook.name for webhook in await Webhooks(namespace).list()})
    configs: dict[str, Config] = {}
    for place, rule in enumerate(rules):
        configs.setdefault(NOTIFY + rule.webhook, Config(FORMAT, {})).rules[place] = rule
    if (removed := (await _configs(bucket)).keys() - configs.keys()) or configs:
        encoded = {name: msgspec.msgpack.encode(config) for name, config in configs.items()}
        await consumers.change(bucket, encoded, sorted(removed), every_change=True, ready=True)
