"""sync: make one folder like another."""

import os
import stat
from typing import Annotated

from cyclopts import Parameter

from crushstore.cli.console.batches import Totals
from crushstore.cli.console.options import Directory, Json, Yes
from crushstore.cli.console.output import counted, format_bytes, print_json, printable
from crushstore.cli.console.questions import confirm
from crushstore.cli.console.remote import Remote, look_up, opened
from crushstore.cli.files import local
from crushstore.cli.files.sync_local import LocalPair
from crushstore.cli.files.sync_plan import Scope, is_folder
from crushstore.cli.files.sync_remote import RemotePair
from crushstore.errors import CrushstoreError
from crushstore.namespace.api import Namespace

SCHEMES = ("crush://", "s3://")


async def _remote(namespace: Namespace, path: str, *, is_source: bool) -> Remote:
    remote = await look_up(namespace, path)
    if not remote.is_folder and (remote.head or is_source):
        raise CrushstoreError(f"{remote} is a file" if remote.head else f"there is no folder {remote}")
    return remote


async def _pair(namespace: Namespace, source: str, target: str, scope: Scope, checksum: bool) -> LocalPair | RemotePair:
    uploading = not source.startswith(SCHEMES)
    root, path = (source, target) if uploading else (target, source)
    remote = await _remote(namespace, path, is_source=not uploading)
    if root.startswith(SCHEMES):
        return RemotePair(remote, await _remote(namespace, target, is_source=False), scope)
    if (uploading or os.path.exists(root)) and not stat.S_ISDIR(os.stat(root).st_mode):
        raise CrushstoreError(f"{root} is not a folder. For one file, use put or get.")
    return LocalPair(root, remote, scope, uploading=uploading, checksum=checksum)


async def sync(
    source: str,
    target: str,
    /,
    *,
    delete: Annotated[bool, Parameter(help="Also remove from the target what the source lacks.")] = False,
    checksum: Annotated[bool, Parameter(help="Compare contents, not sizes and times.")] = False,
    dry_run: Annotated[bool, Parameter(name=["--dry-run", "-n"], help="Only list what would change.")] = False,
    exclude: Annotated[list[str] | None, Parameter(help="A pattern to leave alone. Repeat it.", negative=())] = None,
    yes: Yes = False,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Make the target folder hold what the source folder does, keeping modes, times and links.

    One or both are remote, and begin with `crush://`. Example: `crushstore sync ~/notes crush://backup/notes`
    """
    if not (source.startswith(SCHEMES) or target.startswith(SCHEMES)):
        raise CrushstoreError("one path must be local and the other crush://BUCKET/KEY, or both remote")
    async with opened(directory) as namespace:
        pair = await _pair(namespace, source, target, Scope([*map(local.as_key, exclude or ())]), checksum)
        plan = await pair.plan(delete=delete)
        files = sum(not is_folder(relative) for relative in plan.delete)
        # A drive that is not mounted looks like this.
        if files and not dry_run and all(map(is_folder, pair.sources)):
            confirm(f"{source} holds no file, so all in {target} would be deleted: {counted(files, 'file')}.", yes)
        totals = Totals() if dry_run else await pair.run(plan)
    copied = sum(not is_folder(relative) for relative in plan.copy)
    if dry_run and json:
        print_json(plan)
    elif dry_run:
        for action, relatives in vars(plan).items():
            print("".join(f"{action} {printable(relative or './')}\n" for relative in relatives), end="")
    elif json:
        print_json(
            {"copied": copied, "bytes": totals.bytes, "retouched": len(plan.retouch), "deleted": len(plan.delete)}
        )
    else:
        print(f"copied {counted(copied, 'file')} ({format_bytes(totals.bytes)}), deleted {len(plan.delete):,}")
