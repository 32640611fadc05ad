"""Times as they appear on the wire."""

import time
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import lru_cache

SECOND_NS = 1_000_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@lru_cache(4096)
def http_date(seconds: int) -> str:
    return time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(seconds))


@lru_cache(4096)
def iso_seconds(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(seconds))


def iso_time(time_ns: int) -> str:
    seconds, rest = divmod(time_ns, SECOND_NS)
    micros = f"{rest // 1000:06}".removesuffix("000")
    return f"{iso_seconds(seconds)[:-4]}{micros}Z"


def _since_epoch(moment: datetime) -> timedelta:
    return moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH


def parse_http_date(text: str) -> int | None:
    """Seconds since 1970."""
    try:
        return int(_since_epoch(parsedate_to_datetime(text)).total_seconds())
    except ValueError, OverflowError, IndexError:
        return None


def parse_iso_time(text: str) -> int | None:
    """Nanoseconds since 1970."""
    try:
        return _since_epoch(datetime.fromisoformat(text)) // timedelta(microseconds=1) * 1000
    except ValueError:
        return None
