"""quota."""

from msgspec.structs import replace

from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import format_bytes, print_json
from crushstore.cli.console.remote import look_up, opened
from crushstore.cli.console.sizes import parse_bytes
from crushstore.errors import CrushstoreError


async def quota(bucket: str, size: str | None = None, /, *, json: Json = False, directory: Directory = None) -> None:
    """Show or set how much a bucket may hold. Old versions and uploaded parts count, and copies do not.

    Example: `crushstore quota photos 100G`

    Parameters
    ----------
    size
        The new limit, or `none`.
    """
    wanted = None if size in (None, "none") else parse_bytes(size)
    async with opened(directory) as namespace:
        remote = await look_up(namespace, bucket)
        if remote.key:
            raise CrushstoreError(f"a quota is for a whole bucket, and {remote} is inside one")
        if size is not None:
            await remote.bucket.configure(lambda settings: replace(settings, quota_bytes=wanted))
        limit, used = remote.bucket.info.settings.quota_bytes, (await remote.bucket.usage()).bytes
    if json:
        print_json({"bucket": str(remote), "used_bytes": used, "quota_bytes": limit})
    else:
        print(
            f"{remote} holds {format_bytes(used)}", "and has no quota" if limit is None else f"of {format_bytes(limit)}"
        )
