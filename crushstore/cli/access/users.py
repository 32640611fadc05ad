"""env and user."""

import shlex
from collections.abc import Mapping
from typing import Annotated

from cyclopts import App, Parameter

from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import counted, note, print_json, print_table
from crushstore.cli.console.remote import opened
from crushstore.errors import CrushstoreError
from crushstore.host.config import REGION
from crushstore.host.curl_key import save_curl_key
from crushstore.host.folder import Folder, find
from crushstore.namespace.model.bucket_records import User
from crushstore.namespace.model.records import ADMIN

user = App(name="user", help="Add, list and remove S3 users, and change their keys.\n\nExample: `crushstore user list`")


def gateway_url(folder: Folder) -> str:
    config = folder.config()
    if not config.gateway:
        raise CrushstoreError("this host runs no gateway.\nRun this on a host that does, or start with: up --gateway")
    return config.s3_url


async def env(*, json: Json = False, directory: Directory = None) -> None:
    """Print the variables that point S3 clients here, with the keys of the user who owns what native clients create.

    Example: `eval "$(crushstore env)"`
    """
    folder = find(directory)
    async with opened(directory) as namespace:
        admin = await namespace.users.admin()
    variables = {
        "AWS_ENDPOINT_URL": gateway_url(folder),
        "AWS_ACCESS_KEY_ID": admin.access_key,
        "AWS_SECRET_ACCESS_KEY": admin.secret_key,
        "AWS_REGION": REGION,
    }
    if authority := folder.client_authority():
        variables["AWS_CA_BUNDLE"] = str(authority)
    if json:
        print_json(variables)
        return
    for name, value in variables.items():
        print(f"export {name}={shlex.quote(value)}")


def _public(found: User) -> dict[str, str]:
    return {"name": found.name, "email": found.email, "access_key": found.access_key}


def show_keys(found: User, json: bool, more: Mapping[str, object] | None = None) -> None:
    if json:
        print_json(_public(found) | {"secret_key": found.secret_key, **(more or {})})
    else:
        print(f"user:        {found.name}\naccess key:  {found.access_key}\nsecret key:  {found.secret_key}")


@user.command
async def add(
    name: str,
    /,
    *,
    email: Annotated[str, Parameter(help="Lets an ACL name the user by address.")] = "",
    restore: Annotated[bool, Parameter(help="Bring back a removed user, with its files and grants.")] = False,
    no_buckets: Annotated[bool, Parameter(help="The user cannot make buckets, and has only what is shared.")] = False,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Add a user and print its keys. The name is also its S3 id.

    Example: `crushstore user add backups --json`
    """
    async with opened(directory) as namespace:
        show_keys(await namespace.users.add(name, email, restore=restore, makes_buckets=not no_buckets), json)


@user.command(name="list")
async def list_users(*, json: Json = False, directory: Directory = None) -> None:
    """List the users, without their secret keys.

    Example: `crushstore user list`
    """
    async with opened(directory) as namespace:
        rows = [_public(found) for found in await namespace.users.list()]
    if json:
        print_json(rows)
    else:
        print_table(("NAME", "EMAIL", "ACCESS KEY"), [list(row.values()) for row in rows])


@user.command
async def remove(name: str, /, *, directory: Directory = None) -> None:
    """Remove a user, whose keys then stop working. Nobody new can take the name.

    Example: `crushstore user remove backups`
    """
    async with opened(directory) as namespace:
        await namespace.users.remove(name)


@user.command
async def rotate(name: str, /, *, json: Json = False, directory: Directory = None) -> None:
    """Give a user new keys and print them. The old ones stop working within seconds.

    Example: `crushstore user rotate backups`
    """
    async with opened(directory) as namespace:
        rotated = await namespace.users.rotate(name)
        if further := sum(key.name == name for key in await namespace.users.keys()):
            note(f"{name} still has {counted(further, 'further key')}. See: crushstore key list")
    show_keys(rotated, json)
    if name == ADMIN:
        save_curl_key(find(directory), rotated.access_key, rotated.secret_key)
