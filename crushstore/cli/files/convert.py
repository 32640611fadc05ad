"""convert."""

from crushstore.cli.console.options import Directory
from crushstore.cli.console.output import progress
from crushstore.cli.console.remote import look_up, opened
from crushstore.errors import CrushstoreError


async def convert(*buckets: str, directory: Directory = None) -> None:
    """Place the keys of buckets from release 0.1.0 by folder, which makes lookups, listings and renames fast.

    A bucket stays in use meanwhile. If this is interrupted, run it again, and it goes on from where it was.

    Example: `crushstore convert photos`

    Parameters
    ----------
    buckets
        By default, all.
    """
    async with opened(directory) as namespace:
        for name in buckets or [info.name for info in await namespace.list_buckets()]:
            remote = await look_up(namespace, name)
            if remote.key:
                raise CrushstoreError(f"only a whole bucket can be converted, and {remote} is inside one")
            with progress(f"Converting {remote}") as counter:
                await remote.bucket.convert(counter.advance)
            print(f"{remote} is placed by folder")
