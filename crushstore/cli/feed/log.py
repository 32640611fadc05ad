"""log."""

import sys
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Annotated

import msgspec
from cyclopts import App, Parameter

from crushstore.cli.console.durations import format_seconds, parse_seconds
from crushstore.cli.console.options import Directory, Json, Yes
from crushstore.cli.console.output import format_time, moment, print_json, printable
from crushstore.cli.console.questions import confirm
from crushstore.cli.console.remote import look_up, opened, whole_bucket
from crushstore.namespace.history.log import LogRow, user_rows

log = App(name="log", help="See who changed what, and when.\n\nExample: `crushstore log keep lab 30d`")

_LINE = "{:19}  {:12}  {:9}  {:15}  {:9}  {}"


@log.command
async def keep(
    bucket: str, duration: str | None = None, /, *, yes: Yes = False, json: Json = False, directory: Directory = None
) -> None:
    """Show or set how long a bucket's log keeps a change. It is off until this is run, and 0 turns it off again.

    Example: `crushstore log keep lab 30d`
    """
    wanted = None if duration is None else parse_seconds(duration)
    async with opened(directory) as namespace:
        found = await whole_bucket(namespace, bucket)
        if wanted is not None:
            if sys.stdin.isatty() and wanted < found.info.settings.log_seconds:
                confirm(f"what has been in the log of {found.name} for over {duration} will be erased.", yes)
            await found.log.keep(wanted)
    seconds = found.info.settings.log_seconds
    if json:
        print_json({"bucket": found.name, "keep_seconds": seconds})
    else:
        print(f"the log of {found.name}", f"keeps a change for {format_seconds(seconds)}" if seconds else "is off")


def _as_json(row: LogRow) -> str:
    facts = msgspec.structs.asdict(row)
    time = moment(row.time_ns) + timedelta(microseconds=facts.pop("time_ns") % 10**9 // 1000)
    return msgspec.json.encode({"time": time} | facts).decode()


def _as_text(row: LogRow) -> str:
    names = f"{row.source} -> {row.target}" if row.source else row.key
    what = ": ".join(filter(None, (names, row.detail)))
    return printable(_LINE.format(format_time(row.time_ns), row.user, row.via, row.address, row.action, what))


async def _print(rows: AsyncIterator[LogRow], json: bool, follow: bool) -> None:
    """Row by row, since a log may be longer than memory. Nothing is printed before a refusal."""
    row = None if follow else await anext(rows, None)
    is_list = json and not follow
    if not json:
        print(_LINE.format("TIME", "USER", "VIA", "ADDRESS", "ACTION", "WHAT"), flush=True)
    show = _as_json if json else _as_text
    if is_list:
        print("[", end="" if row is None else f"\n  {show(row)}")
    elif row:
        print(show(row))
    async for row in rows:
        print(f",\n  {show(row)}" if is_list else show(row), end="" if is_list else "\n", flush=follow)
    if is_list:
        print("\n]" if row else "]")


@log.command
async def show(
    path: str = "",
    /,
    *,
    since: Annotated[str | None, Parameter(help="Only this last while, such as 10m or 12h.")] = None,
    follow: Annotated[bool, Parameter(name=["--follow", "-f"], help="Go on, with each change as it comes.")] = False,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Show the changes to a file, a folder or a bucket, oldest first. With no path, those to users, groups and keys.

    Example: `crushstore log show lab/results --since 12h`
    """
    seconds = None if since is None else parse_seconds(since)
    async with opened(directory) as namespace:
        if path:
            found = await look_up(namespace, path)
            rows = found.bucket.log.rows(found.key, since_seconds=seconds, follow=follow)
        else:
            rows = user_rows(namespace.client, seconds, follow=follow)
        await _print(rows, json, follow)
