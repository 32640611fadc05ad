"""mirror."""

import os
import re
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from crushstore.cli.console.batches import SHOWN_FAILURES
from crushstore.cli.console.durations import parse_seconds
from crushstore.cli.console.logins import Authority, Insecure, ask_for_login
from crushstore.cli.console.options import Directory, Json, Yes
from crushstore.cli.console.output import counted, format_bytes, note, print_json, print_table, printable, progress
from crushstore.cli.console.questions import confirm
from crushstore.cli.console.remote import opened, whole_bucket
from crushstore.errors import CrushstoreError, MethodError
from crushstore.mirror.adoption import WOULD_DELETE
from crushstore.mirror.api import Mirrors
from crushstore.mirror.target import DEFAULT_REGION, Target, split_address
from crushstore.namespace.model.names import split_path

mirror = App(name="mirror", help="Keep a copy of a bucket on another S3 store.\n\nExample: `crushstore mirror list`")

Region = Annotated[str | None, Parameter(help=f"The target's. Default: `$AWS_REGION`, else {DEFAULT_REGION}.")]


def _seconds(text: str) -> float:
    return float(text) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", text.strip()) else parse_seconds(text)


def _target(address: str, authority: Path | None, insecure: bool, region: str | None) -> Target:
    url, bucket = split_address(address)
    region = region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or DEFAULT_REGION
    return Target(ask_for_login(url, authority, insecure), bucket, region.strip())


@mirror.command
async def add(
    bucket: str,
    address: str,
    /,
    *,
    authority: Authority = None,
    keep_deleted: Annotated[bool, Parameter(help="Never delete a file from the target.")] = False,
    region: Region = None,
    insecure: Insecure = False,
    yes: Yes = False,
    directory: Directory = None,
) -> None:
    """Copy a bucket to another store, now and as it changes. Run it again to give the mirror a new key.

    The target's key comes from `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, or is asked for.

    Example: `crushstore mirror add lab https://far.example.org:9000/lab --ca far-ca.pem`
    """
    async with opened(directory) as namespace:
        mirrors, source = Mirrors(namespace), await whole_bucket(namespace, bucket)
        target = _target(address, authority, insecure, region)
        try:
            is_new = await mirrors.add(source.name, target, keep_deleted=keep_deleted, delete_others=yes)
        except MethodError as error:
            if error.code != WOULD_DELETE:
                raise
            confirm(f"{error} The mirror would delete them, unless it had --keep-deleted.", yes)
            is_new = await mirrors.add(source.name, target, delete_others=True)
    if is_new:
        print(f"Mirroring {source.name} to {target.name}. To wait for it, run: crushstore mirror wait {source.name}")
    else:
        print(f"The mirror of {source.name} now uses the key {target.login.access_key}.")


@mirror.command(name="list")
async def list_mirrors(*, json: Json = False, directory: Directory = None) -> None:
    """List the mirrors, how far each is behind, and why if it is stuck.

    Example: `crushstore mirror list`
    """
    async with opened(directory) as namespace:
        mirrors = await Mirrors(namespace).list()
    if json:
        print_json(mirrors)
        return
    rows = [
        (each.bucket, each.target, "kept" if each.keep_deleted else "deleted", each.state, f"{each.lag_seconds:.1f} s")
        for each in mirrors
    ]
    print_table(("BUCKET", "TARGET", "DELETED FILES", "STATE", "LAG"), rows)
    for each in mirrors:
        if each.stuck:
            print(printable(f"{each.bucket}: {each.stuck}"))


@mirror.command
async def wait(
    bucket: str,
    /,
    *,
    timeout: Annotated[str | None, Parameter(help="Fail after this many seconds, or a time such as `10m`.")] = None,
    directory: Directory = None,
) -> None:
    """Wait until the mirror has everything that was written before now.

    Example: `crushstore mirror wait lab --timeout 600`
    """
    seconds = None if timeout is None else _seconds(timeout)
    async with opened(directory) as namespace:
        name = (await whole_bucket(namespace, bucket)).name
        await Mirrors(namespace).wait(name, seconds, lambda why: note(printable(f"Stuck: {why}")))


@mirror.command
async def remove(bucket: str, /, *, directory: Directory = None) -> None:
    """Stop mirroring a bucket, and forget the target's key. The target keeps what it has.

    Example: `crushstore mirror remove lab`
    """
    async with opened(directory) as namespace:
        if not await Mirrors(namespace).remove((await whole_bucket(namespace, bucket)).name):
            note("The mirror is removed, but its target could not be told, and still counts as this bucket's.")


@mirror.command
async def restore(
    address: str,
    bucket: str,
    /,
    *,
    authority: Authority = None,
    region: Region = None,
    insecure: Insecure = False,
    directory: Directory = None,
) -> None:
    """Fill a bucket from a mirror. It replaces no file, so after an interruption just run it again.

    The key comes as for `mirror add`.

    Example: `crushstore mirror restore https://far.example.org:9000/lab lab --ca far-ca.pem`
    """
    name, key = split_path(bucket)
    if key:
        raise CrushstoreError(f"this is for a whole bucket, and {bucket} is inside one")
    async with opened(directory) as namespace:
        mirrors, target = Mirrors(namespace), _target(address, authority, insecure, region)
        with progress("Restoring", in_bytes=True) as bar:
            done = await mirrors.restore(target, name, bar.advance)
    print(f"Restored {counted(done.files, 'file')}, {format_bytes(done.bytes)}.")
    if done.failures:
        lines = [printable(f"{at}: {why}") for at, why in sorted(done.failures.items())[:SHOWN_FAILURES]]
        raise CrushstoreError("\n".join([f"{counted(len(done.failures), 'file')} could not be restored:", *lines]))
    if done.complete is None:
        note(f"{target.name} does not say that it is a mirror, so there is no telling whether it had every file.")
    elif not done.complete:
        raise CrushstoreError(f"files may be missing: the first copy to {target.name} was unfinished, or left some out")
