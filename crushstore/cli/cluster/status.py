"""status and wait."""

from typing import Annotated

from cyclopts import Parameter

from crushstore.admin.feeds import add_feeds
from crushstore.admin.local import add_local_facts
from crushstore.admin.status import PG_LETTERS, OsdStatus, Packing, Status
from crushstore.cli.cluster.operating import connected, get_status, until
from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import counted, format_bytes, print_json, print_table, printable, progress
from crushstore.host.folder import find

Timeout = Annotated[float | None, Parameter(help="Fail after this many seconds. Default: no limit.")]


def _state(osd: OsdStatus) -> str:
    words = ["up" if osd.up else "down"]
    if not osd.inside:
        words.append("out" if not osd.drained else "draining" if osd.pgs or osd.fragments else "drained")
    if osd.fullness != "ok":
        words.append("full" if osd.fullness == "full" else "nearly full")
    return ", ".join(words)


def print_osds(osds: list[OsdStatus]) -> None:
    print_table(
        ("OSD", "HOST", "DRIVE", "STATE", "WEIGHT", "PGS", "FRAGMENTS", "USED", "FREE", "FOLDER"),
        [
            (
                osd.id,
                f"{osd.rack}/{osd.host}" if osd.rack else osd.host,
                osd.drive,
                _state(osd),
                f"{osd.weight:g}",
                osd.pgs if osd.pgs == osd.wanted_pgs else f"{osd.pgs} -> {osd.wanted_pgs}",
                osd.fragments,
                format_bytes(osd.used_bytes) if osd.total_bytes else "-",
                format_bytes(osd.free_bytes) if osd.total_bytes else "-",
                osd.data_dir or "-",
            )
            for osd in osds
        ],
    )


def describe_savings(packing: Packing) -> str:
    if not packing.data_bytes:
        return "no chunk is packed" + (" yet" if packing.unpacked_bytes else "")
    sizes = map(format_bytes, (packing.data_bytes, packing.stored_bytes, abs(packing.saved_bytes)))
    return "{} of packed chunks take {}, which is {} {} than copies".format(
        *sizes, "more" if packing.saved_bytes < 0 else "less"
    )


def _packing_lines(packing: Packing) -> dict[str, str]:
    lines = {
        "coding": f"cold chunks {'stay' if packing.scheme == 'copies' else 'become'} {packing.scheme}, at "
        f"{packing.bytes_per_byte:.3g} bytes a byte, and survive losing {packing.survives}",
        "packed": describe_savings(packing),
    }
    if packing.unpacked_bytes:
        lines["packed"] += f"; {format_bytes(packing.unpacked_bytes)} waits"
    if (wider := packing.wider) and wider.saves_bytes:
        lines["wider"] = f"{wider.scheme} would save {format_bytes(wider.saves_bytes)} more. {wider.risk}"
    return lines


def _print_status(report: Status) -> None:
    pgs, space, settings = report.pgs, report.capacity, report.settings
    states = ", ".join(f"{getattr(pgs, state):,} {state}" for state in PG_LETTERS if getattr(pgs, state))
    lines = {
        "health": report.health,
        "safety": report.survives.summary,
        "copies": f"{settings.copies}, and a PG serves with {settings.min_copies}",
        **_packing_lines(report.packing),
        "PGs": f"{pgs.total:,}: {states}",
        "space": f"{format_bytes(space.used_bytes)} used by all copies, {format_bytes(space.free_bytes)} free",
        "map": f"epoch {report.epoch}, {sum(each.up for each in report.monitors)} of "
        f"{counted(len(report.monitors), 'monitor')} up",
    }
    if entries := int(report.gauges.get("garbage_entries", 0)):
        size = format_bytes(report.gauges.get("garbage_bytes", 0))
        lines["garbage"] = f"{size} of {counted(entries, 'deleted or unfinished file')} waits to be freed"
    kept = {"trash_bytes": "the trash", "version_bytes": "old versions", "snapshot_bytes": "snapshots"}
    if any(report.gauges.get(name) for name in kept):
        lines["undo"] = ", ".join(f"{format_bytes(report.gauges.get(name, 0))} in {kept[name]}" for name in kept)
    if mirrors := [feed for feed in report.feeds if feed.kind == "mirror"]:
        lines["mirrors"] = ", ".join(f"{each.bucket} is {each.lag_seconds:,.1f} s behind" for each in mirrors)
    for label, text in lines.items():
        print(f"{label + ':':9}{text}")
    for problem in report.problems:
        done = "" if problem.progress is None else f" ({problem.progress:.0%} copied)"
        print(f"\n{problem.severity}: {printable(problem.summary)}{done}")
        print(f"  {printable(problem.why)}\n  {printable(problem.action)}")
    print()
    print_osds(report.osds)


async def status(*, json: Json = False, directory: Directory = None) -> None:
    """Show health, what loss the data would survive, and for each problem what is wrong and what to do.

    Example: `crushstore status --json`
    """
    async with connected(directory) as client:
        report = await get_status(client)
        await add_feeds(client, report)
    await add_local_facts(find(directory), report)
    if json:
        print_json(report)
    else:
        _print_status(report)


async def wait(*, timeout: Timeout = None, directory: Directory = None) -> None:
    """Return once every copy and every fragment is where it belongs.

    Example: `crushstore osd add && crushstore wait --timeout 600`
    """
    async with connected(directory) as client:
        with progress("clean PGs") as bar:

            def clean(report: Status) -> bool:
                bar.done, bar.total = report.pgs.clean, report.pgs.total
                if bar.done == bar.total and (left := report.packing.unsettled):
                    bar.done = bar.total * (report.packing.chunks.packed - left) // (report.packing.chunks.packed or 1)
                return report.clean

            report = await until(client, clean, timeout, "the cluster is not clean")
    print(f"all {report.pgs.total:,} PGs are clean")
