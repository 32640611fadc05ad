"""Asks about the log. Its owner reads it all. Others read the rows of what they may list, without addresses."""

from msgspec.structs import replace

from crushstore.access import AccessDeniedError
from crushstore.access.needs import to_own
from crushstore.namespace.history.log import Log, LogPage, LogRow
from crushstore.remote import asks
from crushstore.visits.checks import bounded_seconds
from crushstore.visits.listings import listable_under
from crushstore.visits.undo import is_confined
from crushstore.visits.visit import Visit, handler


@handler
async def keep_log(visit: Visit, ask: asks.KeepLog) -> None:
    permit = await visit.permit(ask.bucket, fresh=True)
    await permit.require(to_own("turn its log on"))
    if ask.seconds < permit.bucket.info.settings.log_seconds:
        # Otherwise whoever has stolen a key could erase what they did with it.
        raise AccessDeniedError("Access denied: a log is shortened or turned off on one of the cluster's hosts.")
    await permit.bucket.log.keep(ask.seconds)


def _confined(row: LogRow, listable: tuple[str, ...]) -> LogRow | None:
    source, target, key = (name if name.startswith(listable) else "" for name in (row.source, row.target, row.key))
    key = key or source or target
    return replace(row, key=key, source=source, target=target, address="") if key else None


@handler
async def read_log(visit: Visit, ask: asks.ReadLog) -> LogPage:
    permit = await visit.permit(ask.bucket, fresh=True)
    listable = listable_under(visit, permit, ask.path, "s3:ListBucketVersions")
    page = await Log(permit.bucket, with_users=False).page(ask.path, bounded_seconds(ask.since_seconds), ask.bookmark)
    if is_confined(permit):
        page.rows = [shown for row in page.rows if (shown := _confined(row, listable))]
    return page
