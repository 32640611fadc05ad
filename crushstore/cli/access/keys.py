"""key."""

from datetime import UTC, datetime
from typing import Annotated

from cyclopts import App, Parameter

from crushstore.cli.access.users import show_keys
from crushstore.cli.console.durations import parse_seconds
from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import print_json, print_table
from crushstore.cli.console.remote import opened
from crushstore.namespace.model.bucket_records import KeyLimits, User

key = App(name="key", help="Give a user further keys that can do less.\n\nExample: `crushstore key list`")


def _limits(user: User) -> dict[str, str | bool | None]:
    limits = user.limits or KeyLimits()
    expires = limits.expires_ns and datetime.fromtimestamp(limits.expires_ns // 10**9, UTC).isoformat()
    return {"path": limits.path or None, "read_only": limits.read_only, "expires": expires or None}


@key.command
async def add(
    user: str,
    /,
    *,
    path: Annotated[str | None, Parameter(help="It reaches only this bucket or folder.")] = None,
    read_only: Annotated[bool, Parameter(help="It changes nothing.")] = False,
    expires: Annotated[str | None, Parameter(help="It stops working after this long, such as 12h or 30d.")] = None,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Add a key and print it. It never has more rights than its user.

    Example: `crushstore key add ana --path lab/results --read-only --expires 30d`
    """
    seconds = None if expires is None else parse_seconds(expires)
    async with opened(directory) as namespace:
        made = await namespace.users.add_key(user, path=path, read_only=read_only, expires_seconds=seconds)
    show_keys(made, json, _limits(made))


@key.command(name="list")
async def list_keys(*, json: Json = False, directory: Directory = None) -> None:
    """List the further keys, without their secrets. Each user's own key is in `user list`.

    Example: `crushstore key list`
    """
    async with opened(directory) as namespace:
        rows = [
            {"access_key": each.access_key, "name": each.name, **_limits(each)} for each in await namespace.users.keys()
        ]
    if json:
        print_json(rows)
        return
    print_table(
        ("ACCESS KEY", "USER", "PATH", "MAY", "EXPIRES"),
        [
            (
                row["access_key"],
                row["name"],
                row["path"] or "-",
                "read" if row["read_only"] else "write",
                row["expires"] or "-",
            )
            for row in rows
        ],
    )


@key.command
async def remove(access_key: str, /, *, directory: Directory = None) -> None:
    """Remove a further key, which then stops working within 2 s.

    Example: `crushstore key remove CKEXAMPLE`
    """
    async with opened(directory) as namespace:
        await namespace.users.remove_key(access_key)
