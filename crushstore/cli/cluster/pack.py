"""pack."""

from crushstore.admin.packing import pack_cluster
from crushstore.cli.cluster.operating import connected, until
from crushstore.cli.cluster.status import describe_savings
from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import print_json, progress

_REPORT_SECONDS = 60


async def pack(*, json: Json = False, directory: Directory = None) -> None:
    """Compress and code everything now, however young it is, and return when the space is free.

    Packing goes on if the command is interrupted. It slows down while clients are busy.

    Example: `crushstore pack`
    """
    async with connected(directory) as client:
        with progress("chunks packed") as bar:

            def advanced(left: int) -> None:
                bar.total = max(bar.total, left)
                bar.done = bar.total - left

            await pack_cluster(client, advanced)
        status = await until(client, lambda status: status.packing.counted, _REPORT_SECONDS, "nothing was counted")
    if json:
        print_json(status.packing)
    else:
        print(describe_savings(status.packing))
