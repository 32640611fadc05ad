"""When lifecycle rules make something due. Pure."""

from collections.abc import Iterator

from crushstore.namespace.model.bucket_records import BucketSettings, LifecycleRule
from crushstore.namespace.model.records import Head


def due_ns(settings: BucketSettings, since_ns: int, days: int) -> int:
    """As in S3, the days are added and the result is rounded up to a day's end."""
    day_ns = settings.day_seconds * 10**9
    return -(-since_ns // day_ns) * day_ns + days * day_ns


def covering(settings: BucketSettings, key: str, head: Head) -> Iterator[LifecycleRule]:
    for rule in settings.lifecycle:
        if (
            key.startswith(rule.prefix)
            and rule.tags.items() <= head.details.tags.items()
            and (rule.larger_than is None or head.size > rule.larger_than)
            and (rule.smaller_than is None or head.size < rule.smaller_than)
        ):
            yield rule


def expiry(settings: BucketSettings, key: str, head: Head) -> tuple[int, str] | None:
    """When a current version expires, and by which rule."""
    times = []
    for rule in covering(settings, key, head):
        if rule.expire_days is not None:
            times.append((due_ns(settings, head.modified_ns, rule.expire_days), rule.id))
        if rule.expire_at_ns is not None:
            times.append((rule.expire_at_ns, rule.id))
    return min(times, default=None)


def upload_expiry(settings: BucketSettings, key: str, started_ns: int) -> tuple[int, str] | None:
    """When an unfinished multipart upload is aborted, and by which rule."""
    return min(
        (
            (due_ns(settings, started_ns, rule.abort_upload_days), rule.id)
            for rule in settings.lifecycle
            if rule.abort_upload_days is not None and key.startswith(rule.prefix)
        ),
        default=None,
    )
