"""share and group."""

from typing import Annotated

from cyclopts import App, Parameter

from crushstore.access import readers, sharing
from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import note, print_json, print_table
from crushstore.cli.console.remote import look_up, opened
from crushstore.errors import CrushstoreError
from crushstore.namespace.api import Namespace
from crushstore.namespace.bucket import Bucket

share = App(name="share")
group = App(name="group", help="Name a set of users, to share with all of them.\n\nExample: `crushstore group list`")


def _require_owner(namespace: Namespace, bucket: Bucket) -> None:
    """Anyone else is not shown the bucket's rules, and would be told of none."""
    if namespace.logged_in_as and not bucket.info.generation:
        raise CrushstoreError(f"only the owner of {bucket.name}, with a key to all of it, can see or change its shares")


@share.default
async def change(
    path: str,
    /,
    *,
    name: Annotated[str, Parameter(name="--with", help="A user or a group.")],
    write: Annotated[bool, Parameter(help="They may also add, change and delete files.")] = False,
    revoke: Annotated[bool, Parameter(help="End their shares of this path, and of folders in it.")] = False,
    directory: Directory = None,
) -> None:
    """Let a user or a group read a bucket or a folder, or write it too.

    Example: `crushstore share lab/results --with students --write`
    """
    if write and revoke:
        raise CrushstoreError("give --write or --revoke, not both.\nTo leave only reading, give neither.")
    async with opened(directory) as namespace:
        remote = await look_up(namespace, path)
        _require_owner(namespace, remote.bucket)
        if revoke:
            await sharing.revoke(remote.bucket, remote.key, name)
            return
        if remote.head and not remote.is_folder:
            raise CrushstoreError(f"{remote} is a file. Share its folder, or make a link with: crushstore presign")
        await sharing.share(namespace, remote.bucket, remote.key, name, write=write)


@share.command(name="list")
async def list_shares(bucket: str = "", /, *, json: Json = False, directory: Directory = None) -> None:
    """Show who can read or write, public access included. For one bucket, each file's own ACL is checked too.

    Example: `crushstore share list lab`
    """
    async with opened(directory) as namespace:
        if bucket:
            remote = await look_up(namespace, bucket)
            if remote.key:
                raise CrushstoreError(f"name a whole bucket: crushstore share list {remote.bucket.name}")
            _require_owner(namespace, remote.bucket)
            rows = readers.by_settings(remote.bucket.info) + await readers.by_files(remote.bucket)
        else:
            buckets = [
                await namespace.bucket(info.name) for info in await namespace.list_buckets(namespace.logged_in_as)
            ]
            for each in buckets:
                _require_owner(namespace, each)
            rows = [row for each in buckets for row in readers.by_settings(each.info)]
        members = None if namespace.logged_in_as else await namespace.users.groups()
    for row in rows:
        if row.kind == "group" and members is not None:
            row.note = "; ".join(filter(None, (", ".join(members.get(row.name, ())) or "no members", row.note)))
    if json:
        print_json(rows)
    else:
        cells = [(row.path, row.name, row.kind, row.access, row.by, row.note) for row in rows]
        print_table(("PATH", "WHO", "KIND", "MAY", "BY", "NOTE"), cells)
    if not bucket:
        note("A single file's ACL can allow more. To check those too, name the bucket.")


@group.command
async def add(name: str, /, *users: str, directory: Directory = None) -> None:
    """Add users to a group, which is made if it is new.

    Example: `crushstore group add students ana ben`
    """
    async with opened(directory) as namespace:
        await namespace.users.join_group(name, users)


@group.command(name="list")
async def list_groups(*, json: Json = False, directory: Directory = None) -> None:
    """List the groups and their members.

    Example: `crushstore group list`
    """
    async with opened(directory) as namespace:
        groups = await namespace.users.groups()
    if json:
        print_json([{"name": name, "users": users} for name, users in groups.items()])
    else:
        print_table(("NAME", "USERS"), [(name, " ".join(users)) for name, users in groups.items()])


@group.command
async def remove(name: str, /, *users: str, directory: Directory = None) -> None:
    """Take users out of a group. With no users, remove the group and end its shares.

    Example: `crushstore group remove students ben`
    """
    async with opened(directory) as namespace:
        await (namespace.users.leave_group(name, users) if users else sharing.remove_group(namespace, name))
