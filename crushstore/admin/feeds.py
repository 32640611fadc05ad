"""Adds to a status how far each mirror and each webhook is behind, which the monitors do not know."""

import asyncio

from crushstore.admin.consumers import CONSUMERS, IsRunnerWanted, list_consumers
from crushstore.admin.status import FeedStatus, Problem, Status
from crushstore.client import Client
from crushstore.errors import CrushstoreError

LATE_SECONDS = 600
_PATIENCE_SECONDS = 1.0


def _problem(feed: FeedStatus) -> Problem | None:
    is_mirror = feed.kind == "mirror"
    what = f"The mirror of {feed.bucket}" if is_mirror else f"The webhook {feed.webhook}, for {feed.bucket},"
    action = f"See: crushstore {'mirror' if is_mirror else 'notify'} list"
    if feed.stuck:
        why = f"{feed.stuck[0].upper()}{feed.stuck[1:]}"
        return Problem(
            f"{feed.kind}_stuck", "warning", f"{what} is stuck, {feed.lag_seconds:,.0f} s behind", why, action
        )
    if not feed.ready:
        return Problem("mirror_copying", "note", f"{what} makes its first copy", "It lacks some files.", action)
    if feed.lag_seconds > LATE_SECONDS:
        why = "Changes come faster than the other end takes them."
        return Problem(f"{feed.kind}_late", "warning", f"{what} is {feed.lag_seconds:,.0f} s behind", why, action)
    if feed.dropped:
        why = "They waited for longer than the backlog allows."
        return Problem("notify_dropped", "note", f"{what} has missed {feed.dropped:,} changes", why, action)
    return None


async def add_feeds(client: Client, status: Status) -> None:
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            consumers = await list_consumers(client)
            is_unserved = bool(consumers) and await client.call(CONSUMERS, IsRunnerWanted(""))
    except CrushstoreError, TimeoutError:
        return  # Their PG does not serve, which the status tells.
    now_ns = client.environment.time_ns()
    for each in sorted(consumers, key=lambda each: (each.bucket, each.name)):
        progress, lag = each.progress, round(each.lag_seconds(now_ns), 3)
        webhook = each.name.partition("/")[2]
        status.feeds.append(
            FeedStatus(each.bucket, each.kind, webhook, lag, progress.ready, progress.stuck, each.dropped)
        )
    problems = [problem for feed in status.feeds if (problem := _problem(feed))]
    if is_unserved:
        why = "A host takes them over within seconds. Until then the lag that is shown is too low."
        problems.append(Problem("feeds_unserved", "note", "No host serves mirrors and webhooks", why, "See runner.log"))
    status.problems += problems
    if status.health == "ok" and any(problem.severity == "warning" for problem in problems):
        status.health = "warning"
