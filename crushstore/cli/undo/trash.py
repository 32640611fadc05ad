"""trash."""

import sys
from typing import Annotated

from cyclopts import App, Parameter

from crushstore.cli.console.durations import format_seconds, parse_seconds
from crushstore.cli.console.options import Directory, Json, Yes
from crushstore.cli.console.output import counted, format_bytes, format_time, moment, print_json, print_table
from crushstore.cli.console.questions import confirm
from crushstore.cli.console.remote import look_up, opened, whole_bucket
from crushstore.cli.undo.reports import run_restore
from crushstore.errors import CrushstoreError
from crushstore.namespace.model.names import split_path
from crushstore.namespace.model.trash import TrashRow

trash = App(
    name="trash", help="List and restore what was deleted or replaced.\n\nExample: `crushstore trash list photos`"
)

Since = Annotated[str | None, Parameter(help="Only what went in this last while, such as 10m or 12h.")]
_ACTIONS = {"put": "replace", "truncate": "replace", "rename": "replace", "restore": "replace"}


def _split(path: str) -> tuple[str, str]:
    name, key = split_path(path)
    if not name:
        raise CrushstoreError(f"{path!r} names no bucket. A remote path is BUCKET/KEY.")
    return name, key


def _facts(row: TrashRow) -> dict[str, object]:
    user, via, address = (
        (row.actor.user or "anonymous", row.actor.via, row.actor.address) if row.actor else ("lifecycle", "", "")
    )
    facts = {"key": row.key, "size": row.size, "time": moment(row.time_ns), "user": user}
    return facts | {"action": _ACTIONS.get(row.action, row.action), "via": via, "address": address, "id": row.id}


@trash.command(name="list")
async def list_trash(
    path: str = "",
    /,
    *,
    since: Since = None,
    ids: Annotated[bool, Parameter(help="Show the ids that `restore --id` takes.")] = False,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """List what was deleted or replaced under a path, newest first. With no path, list the removed buckets.

    Example: `crushstore trash list photos/2026 --since 1h`
    """
    seconds = None if since is None else parse_seconds(since)
    async with opened(directory) as namespace:
        if path:
            name, key = _split(path)
            rows = await (await namespace.trash(name)).list(key, since_seconds=seconds)
        else:
            buckets = await namespace.removed_buckets()
            rows = [TrashRow("", each.info.name, 0, each.time_ns, "delete", each.actor) for each in buckets]
    facts = [_facts(row) for row in rows]
    if json:
        print_json(facts)
        return
    table = [
        (
            format_time(row.time_ns),
            fact["user"],
            fact["via"],
            fact["action"],
            format_bytes(row.size),
            *([row.id] * ids),
            row.key,
        )
        for row, fact in zip(rows, facts, strict=True)
    ]
    print_table(("TIME", "USER", "VIA", "ACTION", "SIZE", *(["ID"] * ids), "KEY" if path else "BUCKET"), table)


@trash.command
async def restore(
    path: str,
    /,
    *,
    since: Since = None,
    to: Annotated[str | None, Parameter(help="Put it at this BUCKET/PATH, and not where it was.")] = None,
    row_id: Annotated[str | None, Parameter(name="--id", help="This row of `list --ids`, and not the newest.")] = None,
    force: Annotated[
        bool, Parameter(name=["--force", "-f"], help="Replace live files, which go to the trash.")
    ] = False,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Put back a file, a folder or a removed bucket. If it is interrupted, run it again.

    Example: `crushstore trash restore photos/2026 --since 10m`
    """
    name, key = _split(path)
    seconds = None if since is None else parse_seconds(since)
    async with opened(directory) as namespace:
        bin_, into, new = await namespace.trash(name), None, None
        if to is not None:
            target = await look_up(namespace, to)
            into, new = target.bucket, target.prefix if target.is_folder and target.head is None else target.key
        elif bin_.is_removed:
            bin_ = (await namespace.restore_bucket(name)).trash
        elif not key and not (since or row_id or await bin_.list()):
            raise CrushstoreError(f"the trash of {name} is empty")
        await run_restore(
            lambda progress: bin_.restore(
                key, since_seconds=seconds, row_id=row_id, to=new, into=into, replace=force, progress=progress
            ),
            json,
        )


@trash.command
async def empty(path: str, /, *, yes: Yes = False, json: Json = False, directory: Directory = None) -> None:
    """Erase for good what the trash has of a file, a folder or a bucket.

    Example: `crushstore trash empty photos/2019 --yes`
    """
    name, key = _split(path)
    async with opened(directory) as namespace:
        bin_ = await namespace.trash(name)
        confirm(f"what the trash has of {path} will be erased for good.", yes)
        erased = await bin_.empty(key)
    if json:
        print_json(erased)
        return
    print(f"erased {counted(erased.files, 'file')}, {format_bytes(erased.bytes)}")
    if erased.held_files:
        print(f"a snapshot still holds {erased.held_files:,} of them. See: crushstore snapshot list {name}")


@trash.command
async def keep(
    bucket: str, duration: str | None = None, /, *, yes: Yes = False, json: Json = False, directory: Directory = None
) -> None:
    """Show or set how long a bucket's trash keeps a file. What is older goes at once, and 0 turns the trash off.

    Example: `crushstore trash keep photos 30d`
    """
    wanted = None if duration is None else parse_seconds(duration)
    async with opened(directory) as namespace:
        found = await whole_bucket(namespace, bucket)
        if wanted is not None:
            if (
                sys.stdin.isatty()
                and wanted < found.info.settings.trash_seconds
                and (await found.usage()).trash_records
            ):
                confirm(f"what has been in the trash of {found.name} for over {duration} will be erased.", yes)
            await found.trash.keep(wanted)
    seconds = found.info.settings.trash_seconds
    if json:
        print_json({"bucket": found.name, "keep_seconds": seconds})
    else:
        print(f"the trash of {found.name}", f"keeps a file for {format_seconds(seconds)}" if seconds else "is off")
