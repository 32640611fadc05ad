"""encryption."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import note, print_json
from crushstore.cli.console.remote import opened
from crushstore.encryption import admin
from crushstore.encryption.keyring import DEFAULT_KEY
from crushstore.errors import CrushstoreError
from crushstore.host.folder import Folder, find
from crushstore.host.key_file import KeyFile, refuse_beside_data

encryption = App(
    name="encryption", help="Encrypt files with keys that the cluster holds.\n\nExample: `crushstore encryption status`"
)
key = App(name="key", help="Name keys for aws:kms.\n\nExample: `crushstore encryption key add payroll`")
encryption.command(key)


def _warn_of_shared_drive(folder: Folder) -> None:
    path = KeyFile(folder).path
    if path is None or not path.exists():
        return
    drives = {osd.id: folder.data_path(osd) for osd in folder.config().osds}
    if beside := [osd for osd, data in drives.items() if data.exists() and data.stat().st_dev == path.stat().st_dev]:
        note(
            f"warning: {path} is on the filesystem of osd.{beside[0]}, so whoever takes that drive has both. "
            "To move the key to another: crushstore encryption key-file PATH"
        )


@encryption.command
async def enable(
    *,
    recovery_file: Annotated[Path, Parameter(help="A new file, to keep safe and away from the cluster.")],
    directory: Directory = None,
) -> None:
    """Make the cluster's master key. Buckets and uploads can then ask for encryption.

    Example: `crushstore encryption enable --recovery-file /media/usb/crushstore.recovery`
    """
    folder, path = find(directory), recovery_file.expanduser().absolute()
    async with opened(directory) as namespace:
        refuse_beside_data(folder, path)
        await admin.enable(namespace.client, path)
    print(f"encryption is enabled. Keep {path} safe: if the master key is lost, nothing else opens the files.")
    _warn_of_shared_drive(folder)


@encryption.command
async def rotate(
    *,
    recovery_file: Annotated[Path | None, Parameter(help="Needed only if the master key is lost.")] = None,
    directory: Directory = None,
) -> None:
    """Replace the master key, and seal new bytes with new keys. No data is rewritten.

    Example: `crushstore encryption rotate`
    """
    recovery_key = admin.read_recovery_file(recovery_file.expanduser()) if recovery_file else None
    async with opened(directory) as namespace:
        generation = await admin.rotate(namespace.client, recovery_key)
    print(f"the keys are at generation {generation}. The recovery file stays good.")


@encryption.command
async def default(
    bucket: str,
    /,
    *,
    key: Annotated[str | None, Parameter(help="A named key, in place of the cluster's own.")] = None,
    off: Annotated[bool, Parameter(help="New files are stored in the clear again.", negative="")] = False,
    directory: Directory = None,
) -> None:
    """Encrypt whatever is written to a bucket from now on, through any front end.

    Example: `crushstore encryption default payroll`
    """
    if off and key is not None:
        raise CrushstoreError("give --key or --off, not both")
    async with opened(directory) as namespace:
        await (await namespace.bucket(bucket.removesuffix("/"))).encrypt(None if off else key or DEFAULT_KEY)


@encryption.command(name="key-file")
def key_file(path: Path, /, *, directory: Directory = None) -> None:
    """Keep this host's master key in another file, such as one on a drive that has no OSD.

    Example: `crushstore encryption key-file /etc/crushstore/master.key`
    """
    folder = find(directory)
    if folder.config().local_monitor is None:
        raise CrushstoreError("this host has no monitor, so it stores no master key")
    KeyFile(folder).move(path.expanduser().absolute())
    _warn_of_shared_drive(folder)


@encryption.command
async def status(*, json: Json = False, directory: Directory = None) -> None:
    """Show the keys, this host's key file, and the buckets that encrypt by default.

    Example: `crushstore encryption status`
    """
    folder = find(directory)
    async with opened(directory) as namespace:
        keyring, infos = await admin.latest_keyring(namespace.client), await namespace.list_buckets()
    path, names = KeyFile(folder).path, list(keyring.names[1:]) if keyring else []
    buckets = {info.name: info.settings.encryption for info in infos if info.settings.encryption is not None}
    generation = len(keyring.secrets) if keyring else 0
    if json:
        facts = {"enabled": bool(keyring), "generation": generation, "key_file": path and str(path)}
        print_json(facts | {"keys": names, "buckets": buckets})
    elif keyring is None:
        print("encryption is not enabled. To enable it: crushstore encryption enable --recovery-file FILE")
    else:
        print(f"generation  {generation}\nkey file    {path or 'none on this host'}\nnamed keys  {', '.join(names)}")
        for name, used in buckets.items():
            print(f"bucket      {name}{f', with {used}' if used else ''}")
        _warn_of_shared_drive(folder)


@key.command
async def add(name: str, /, *, directory: Directory = None) -> None:
    """Add a key that uploads and buckets can name.

    Example: `crushstore encryption key add payroll`
    """
    async with opened(directory) as namespace:
        await admin.add_key(namespace.client, name)


@key.command(name="list")
async def list_keys(*, json: Json = False, directory: Directory = None) -> None:
    """List the named keys.

    Example: `crushstore encryption key list`
    """
    async with opened(directory) as namespace:
        names = (await namespace.session.keys.keyring(lambda _: False)).names[1:]
    if json:
        print_json([{"name": name} for name in names])
    elif names:
        print(*names, sep="\n")
