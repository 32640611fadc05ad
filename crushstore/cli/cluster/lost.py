"""lost."""

import sys
from typing import Annotated

from cyclopts import Parameter

from crushstore.admin.calls import AcceptLoss, GetEpoch
from crushstore.admin.packing import give_up_chunks
from crushstore.admin.status import Packing, Status
from crushstore.block import Images
from crushstore.block.loss import images_at_risk, mend_images
from crushstore.block.records import CATALOG, CATALOG_BACKUPS
from crushstore.cli.cluster.operating import until
from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import counted, format_bytes, note, print_json, printable, progress
from crushstore.cli.console.remote import opened
from crushstore.client import Client
from crushstore.errors import CrushstoreError
from crushstore.namespace.loss import BucketLoss, Losses, LossReport

CONFIRMATION = "lose data"


async def _report(client: Client, losses: Losses) -> LossReport:
    report = await losses.report()
    report.image_list_lost = all(map(losses.is_lost, (CATALOG, *CATALOG_BACKUPS)))
    if not report.osds and not report.waiting_pgs:
        report.images = [name for usage in await Images(client).usage() for name, lost in usage.lost.items() if lost]
    elif report.pgs and losses.serves(CATALOG):
        report.images = await images_at_risk(client, losses.is_lost)
    return report


def _bucket_lines(bucket: BucketLoss) -> list[str]:
    lines = [f"\nbucket {bucket.name}:"]
    if bucket.lost_fraction and bucket.by_folder:
        lines.append(f"  {bucket.lost_fraction:.0%} of its shards' range is gone, with every name in the folders there")
        lines.append(f"  {counted(bucket.files_seen, 'file')} could be listed. How many are gone cannot be told")
    elif bucket.lost_fraction:
        seen = 1 - bucket.lost_fraction - bucket.unread_fraction
        guess = f", about {counted(round(bucket.files_seen * bucket.lost_fraction / seen), 'file')}" if seen else ""
        lines.append(f"  {bucket.lost_fraction:.0%} of its keys are gone with their names{guess}")
    if bucket.unread_fraction:
        lines.append(f"  {bucket.unread_fraction:.0%} of its keys could not be checked yet")
    for file in bucket.damaged:
        version = f" (version {file.version})" if file.version else ""
        lost = f"{format_bytes(file.lost_bytes)} of {format_bytes(file.size)}"
        lines.append(f"  {printable(file.key)}{version} has lost {lost}")
    return lines


def _describe(report: LossReport) -> str:
    lines = []
    if report.pgs:
        where = f", last on {', '.join(f'osd.{osd}' for osd in report.osds)}" if report.osds else ""
        lines.append(f"{counted(len(report.pgs), 'PG')} lost{where}: {' '.join(map(str, report.pgs))}")
    else:
        lines.append("Every PG has a live copy.")
    if report.chunks:
        where = ", ".join(f"osd.{osd}" for osd in report.fragment_osds)
        lines.append(f"{counted(report.chunks, 'coded chunk')} cannot be read without the fragments on {where}.")
    if report.waiting_pgs:
        lines.append(f"{counted(report.waiting_pgs, 'more PG')} must heal before all that is lost can be known.")
    if report.users_lost:
        lines.append("The users and their keys are lost. Add them again by the same names, and they own their buckets.")
    if not report.buckets_known:
        lines.append("The buckets cannot be found: both lists of them are lost or out of reach.")
    elif report.bucket_list_lost:
        lines.append("The list of buckets is lost. Accepting the loss rebuilds it from their shards.")
    if report.image_list_lost:
        lines.append("The catalog of images is lost with all its backups, and so is every image.")
    for bucket in report.buckets:
        lines += _bucket_lines(bucket)
    if report.images:
        lines.append("\nThese images and snapshots have ranges that give I/O errors until overwritten or trimmed:")
        lines += [f"  {printable(name)}" for name in report.images]
        lines.append("Once the loss is accepted, this gives the ranges: crushstore image list --json")
    return "\n".join(lines)


def _confirm(description: str) -> None:
    if not sys.stdin.isatty():
        raise CrushstoreError("accepting a loss cannot be undone. To confirm it without a terminal, add --yes")
    note(f"{description}\n\nIf those OSDs return later, their copies of these PGs and chunks are thrown away.")
    note(f"To go on, type: {CONFIRMATION}")
    if sys.stdin.readline().strip() != CONFIRMATION:
        raise CrushstoreError("not confirmed, so nothing was changed")


async def _until_serving(client: Client) -> None:
    with progress("PGs serving") as bar:

        def serving(status: Status) -> bool:
            bar.done, bar.total = status.pgs.serving, status.pgs.total
            if status.pgs.down:
                raise CrushstoreError("more PGs have lost their last copy. Run this command again.")
            return status.serving

        await until(client, serving, None, "")


async def _packing(client: Client) -> Packing:
    """Once each PG that can serve has counted its fragments under this map."""

    def is_known(status: Status) -> bool:
        return not status.pgs.peering and status.packing.counted_pgs >= status.pgs.serving

    return (await until(client, is_known, None, "")).packing


async def lost(
    *,
    accept: Annotated[bool, Parameter(help="Give the lost data up for good, so that the rest works again.")] = False,
    yes: Annotated[bool, Parameter(help="Confirm `--accept` without being asked.")] = False,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Report the buckets, files and images that were in PGs with no live copy or in chunks with too few fragments.

    After a loss was accepted, it lists the files and images that still have parts missing.

    Example: `crushstore lost --accept`
    """
    if yes and not accept:
        raise CrushstoreError("--yes confirms --accept, which was not given")
    async with opened(directory) as namespace:
        client = namespace.client
        await client.ask_monitor(GetEpoch())
        packing = await _packing(client)
        layout = client.layout
        up = {osd.id for osd in layout.map.osds.values() if osd.up}
        pgs = [pg for pg in layout.pgs if up.isdisjoint(layout.members(pg))]
        losses = Losses(namespace, pgs, packing)
        if accept and (pgs or packing.chunks.unreadable or layout.map.reborn):
            if len(up & layout.crush.leaves.keys()) < (enough := layout.map.settings.min_copies):
                raise CrushstoreError(f"a PG needs {enough} live OSDs to serve. First add some: crushstore osd add")
            if (any_new := bool(pgs or packing.chunks.unreadable)) and not yes:
                _confirm(_describe(await _report(client, losses)))
            await client.ask_monitor(AcceptLoss(pgs, layout.map.pg_bits, tuple(packing.awaited_osds)))
            await _until_serving(client)
            packing = await _packing(client)
            if any_new and packing.chunks.unreadable:
                await give_up_chunks(client, sorted(layout.map.osds.keys() - up))
            # An OSD that came back at the last moment has saved its PGs.
            losses = Losses(namespace, [pg for pg in pgs if client.map.reborn.get(pg, 0) > layout.map.epoch], packing)
            await mend_images(client)
            report = await _report(client, losses)
            await losses.mend()
        else:
            report = await _report(client, losses)
    if json:
        print_json(report)
    else:
        print(_describe(report))
    if accept and (report.pgs or report.chunks):
        note("\nThe loss is accepted. Delete or overwrite the damaged files, and remove the dead OSDs.")
    elif report.pgs or report.chunks:
        note("\nBringing those OSDs back saves what they hold. To give it up, run: crushstore lost --accept")
