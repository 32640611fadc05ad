"""quota."""

from msgspec.structs import replace

from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import format_bytes, print_json
from crushstore.cli.console.remote import opened, whole_bucket
from crushstore.cli.console.sizes import parse_bytes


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
        found = await whole_bucket(namespace, bucket)
        if size is not None:
            await found.configure(lambda settings: replace(settings, quota_bytes=wanted))
        limit, used, remote = found.info.settings.quota_bytes, (await found.usage()).bytes, found.name
    if json:
        print_json({"bucket": remote, "used_bytes": used, "quota_bytes": limit})
    else:
        print(
            f"{remote} holds {format_bytes(used)}", "and has no quota" if limit is None else f"of {format_bytes(limit)}"
        )
