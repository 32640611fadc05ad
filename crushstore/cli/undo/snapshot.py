"""snapshot."""

from typing import Annotated

from cyclopts import App, Parameter
from msgspec.structs import asdict

from crushstore.cli.console.options import Directory, Json, Yes
from crushstore.cli.console.output import format_bytes, format_time, moment, print_json, print_table, printable
from crushstore.cli.console.questions import confirm
from crushstore.cli.console.remote import opened, whole_bucket
from crushstore.cli.undo.reports import run_restore
from crushstore.errors import CrushstoreError
from crushstore.namespace.model.bucket_records import Schedule, Snapshot
from crushstore.namespace.model.names import split_path

snapshot = App(
    name="snapshot",
    help="Keep a bucket as it is, to read as BUCKET@NAME.\n\nExample: `crushstore snapshot create photos@monday`",
)

Count = Annotated[int | None, Parameter(help="Take one in each such period, and keep this many.")]
_SIGNS = {"added": "+", "removed": "-", "changed": "M"}


def _split(text: str, *, with_path: bool = False) -> tuple[str, str, str]:
    name, path = split_path(text)
    bucket, _, snapshot_name = name.partition("@")
    if not bucket or not snapshot_name or (path and not with_path):
        raise CrushstoreError(f"{text!r} names no snapshot. Write BUCKET@NAME{'[/PATH]' if with_path else ''}.")
    return bucket, snapshot_name, path


def _facts(bucket: str, each: Snapshot) -> dict[str, object]:
    return {"bucket": bucket, "name": each.name, "time": moment(each.created_ns), "user": each.user or "schedule"}


@snapshot.command
async def create(name: str, /, *, json: Json = False, directory: Directory = None) -> None:
    """Take a snapshot of a whole bucket. It takes no space until something changes.

    Example: `crushstore snapshot create photos@monday`
    """
    bucket, name, _ = _split(name)
    async with opened(directory) as namespace:
        made = await (await whole_bucket(namespace, bucket)).snapshots.create(name)
    if json:
        print_json(_facts(bucket, made))


@snapshot.command(name="list")
async def list_snapshots(bucket: str, /, *, json: Json = False, directory: Directory = None) -> None:
    """List a bucket's snapshots, oldest first.

    Example: `crushstore snapshot list photos`
    """
    async with opened(directory) as namespace:
        found = await whole_bucket(namespace, bucket)
        snapshots = await found.snapshots.list()
    if json:
        print_json([_facts(found.name, each) for each in snapshots])
    else:
        rows = [
            (f"{found.name}@{each.name}", format_time(each.created_ns), each.user or "schedule") for each in snapshots
        ]
        print_table(("SNAPSHOT", "TIME", "USER"), rows)


@snapshot.command
async def remove(name: str, /, *, yes: Yes = False, directory: Directory = None) -> None:
    """Remove a snapshot, and free what only it holds.

    Example: `crushstore snapshot remove photos@monday --yes`
    """
    bucket, name, _ = _split(name)
    async with opened(directory) as namespace:
        found = await whole_bucket(namespace, bucket)
        found.info.snapshot_named(name)
        confirm(f"what only {bucket}@{name} holds will be erased for good.", yes)
        await found.snapshots.remove(name)


@snapshot.command
async def diff(first: str, second: str | None = None, /, *, json: Json = False, directory: Directory = None) -> None:
    """List what was added (+), removed (-) and changed (M) from one snapshot to another, or to now.

    Example: `crushstore snapshot diff photos@monday photos@tuesday`
    """
    bucket, one, path = _split(first, with_path=True)
    other_bucket, other, _ = (bucket, None, "") if second in (None, bucket) else _split(second or "")
    if other_bucket != bucket:
        raise CrushstoreError(f"{first} and {second} are snapshots of different buckets")
    async with opened(directory) as namespace:
        changes = await (await whole_bucket(namespace, bucket)).snapshots.diff(one, other, path)
    if json:
        print_json([asdict(change) for change in changes])
        return
    for change in changes:
        print(f"{_SIGNS[change.change]} {format_bytes(change.size):>10}  {printable(change.key)}")


@snapshot.command
async def restore(name: str, /, *, yes: Yes = False, json: Json = False, directory: Directory = None) -> None:
    """Make a file, a folder or the whole bucket what it was. What that replaces or deletes goes to the trash.

    Example: `crushstore snapshot restore photos@monday/2026`
    """
    bucket, name, path = _split(name, with_path=True)
    async with opened(directory) as namespace:
        found = await whole_bucket(namespace, bucket)
        found.info.snapshot_named(name)
        if not found.info.settings.trash_seconds and found.info.settings.versioning != "enabled":
            confirm(f"{bucket} has no trash, so what has changed since {name} will be lost for good.", yes)
        await run_restore(lambda progress: found.snapshots.restore(name, path, progress=progress), json)


@snapshot.command
async def schedule(
    bucket: str,
    /,
    *,
    hourly: Count = None,
    daily: Count = None,
    weekly: Count = None,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Show or set the snapshots that the cluster takes by itself. 0 stops a period's, and leaves those that it took.

    Example: `crushstore snapshot schedule photos --hourly 24 --daily 7`
    """
    given = {"hourly": hourly, "daily": daily, "weekly": weekly}
    async with opened(directory) as namespace:
        found = await whole_bucket(namespace, bucket)
        counts = asdict(found.info.settings.schedule or Schedule())
        if changes := {period: count for period, count in given.items() if count is not None}:
            await found.snapshots.schedule(**(counts := counts | changes))
    if json:
        print_json({"bucket": found.name} | counts)
    else:
        kept = ", ".join(f"{count} {period}" for period, count in counts.items() if count)
        print(found.name, f"keeps these snapshots: {kept}" if kept else "takes no snapshots by itself")
