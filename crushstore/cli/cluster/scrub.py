"""scrub."""

from typing import Annotated

from cyclopts import Parameter

from crushstore.admin.scrub import scrub_cluster
from crushstore.cli.cluster.operating import connected
from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import counted, print_json, print_table, progress
from crushstore.errors import CrushstoreError


async def scrub(
    *,
    discard_lost: Annotated[bool, Parameter(help="Delete the records that are damaged on every copy.")] = False,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Read every copy, check it against its checksums and the other copies, and repair it from a good one.

    It fails if some damage could not be repaired, or some PG could not be checked.

    Example: `crushstore scrub --json`
    """
    async with connected(directory) as client:
        with progress("PGs checked") as bar:

            def advanced(done: int, total: int) -> None:
                bar.done, bar.total = done, total

            report = await scrub_cluster(client, advanced, discard_lost)
    if json:
        print_json(report)
    else:
        checked = f"{counted(report.records, 'record')} in {counted(report.pgs, 'PG')}"
        print(f"checked {checked}: {report.damaged:,} damaged, {report.repaired:,} repaired")
        if report.lost:
            print(f"\nDamaged on every copy{', and now deleted' if discard_lost else ''}:")
            print_table(("OBJECT", "KEY"), [(record.object, record.key) for record in report.lost])
    if report.lost and not discard_lost:
        raise CrushstoreError(
            "some records are damaged on every copy.\n"
            "Overwrite or delete their files, and erase the old ones with: crushstore trash empty PATH\n"
            "Or give the records up with: crushstore scrub --discard-lost"
        )
    if report.unavailable_pgs:
        skipped = counted(len(report.unavailable_pgs), "PG")
        raise CrushstoreError(f"{skipped} could not be checked, with too few copies alive. See: crushstore status")
