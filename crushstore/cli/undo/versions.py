"""versioning and restore, for buckets that keep versions."""

import time
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal

from cyclopts import Parameter
from msgspec.structs import replace

from crushstore.cli.console.durations import parse_seconds
from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import print_json
from crushstore.cli.console.remote import look_up, opened, whole_bucket
from crushstore.cli.undo.reports import run_restore
from crushstore.errors import CrushstoreError


def _parse_time(text: str) -> int:
    """A time takes in all of the second that it names, so that one copied from a listing means that version."""
    with suppress(CrushstoreError):
        return time.time_ns() - parse_seconds(text) * 10**9
    try:
        at = datetime.fromisoformat(text.strip())
        return round(at.timestamp() * 1e6) * 1000 + (999 if at.microsecond else 10**9 - 1)
    except ValueError, OverflowError:
        raise CrushstoreError(f"{text!r} is not a time. Write '2026-03-01 14:30', or how long ago: 10m, 12h.") from None


async def restore(
    path: str,
    /,
    *,
    at: Annotated[str, Parameter(help="A time such as '2026-03-01 14:30', or how long ago, such as 12h.")],
    json: Json = False,
    directory: Directory = None,
) -> None:
    """In a bucket that keeps versions, make a file or a folder what it was at some time. No version is lost.

    Example: `crushstore restore photos/2026 --at 2h`
    """
    time_ns = _parse_time(at)
    async with opened(directory) as namespace:
        remote = await look_up(namespace, path)
        await run_restore(lambda progress: remote.bucket.restore_time(remote.key, time_ns, progress=progress), json)


async def versioning(
    bucket: str,
    state: Literal["enabled", "suspended"] | None = None,
    /,
    *,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Show or set whether a bucket keeps every version of a file. It can be suspended, but not turned off again.

    Example: `crushstore versioning photos enabled`
    """
    async with opened(directory) as namespace:
        found = await whole_bucket(namespace, bucket)
        if state:
            await found.configure(lambda settings: replace(settings, versioning=state))
    if json:
        print_json({"bucket": found.name, "versioning": found.info.settings.versioning})
    else:
        print(f"versioning is {found.info.settings.versioning} in {found.name}")
