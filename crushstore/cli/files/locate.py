"""locate."""

import msgspec

from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import print_json, printable
from crushstore.cli.console.remote import opened
from crushstore.namespace.model.names import split_path
from crushstore.namespace.model.records import Step
from crushstore.placement.cluster_map import Osd
from crushstore.placement.layout import Layout

# A large file has many chunks, and all are placed the same way.
SHOWN_STEPS = 12


def _names(layout: Layout, osds: tuple[int, ...]) -> str:
    def where(osd: Osd | None) -> str:
        return "removed" if osd is None else osd.host if osd.up else f"{osd.host}, down"

    return ", ".join(f"osd.{osd} ({where(layout.map.osds.get(osd))})" for osd in osds)


def _print_step(layout: Layout, step: Step) -> None:
    drawn, wanted, members = layout.drawn(step.pg), layout.wanted(step.pg), layout.members(step.pg)
    lines = [
        ("object", step.object),
        ("hash", f"{step.hash:#010x}"),
        ("PG", f"{step.pg}, the top {layout.map.pg_bits} bits of the hash"),
        ("CRUSH", _names(layout, drawn)),
    ]
    if wanted != drawn:
        lines.append(("balanced", _names(layout, wanted)))
    if members != wanted:
        lines.append(("for now", _names(layout, members)))
    lines.append(("primary", f"osd.{members[0]}"))
    if step.scheme:
        lines += [
            ("coded", f"as {step.scheme}, so those hold only its stub"),
            ("fragments", _names(layout, step.fragments)),
        ]
    print(f"\n{step.role}: {printable(step.why)}")
    for label, text in lines:
        print(f"  {label:10}{printable(text)}")


async def locate(path: str, /, *, json: Json = False, directory: Directory = None) -> None:
    """Show each step from a name to its hash, its PG and its OSDs. The file need not exist.

    Example: `crushstore locate photos/2024/cat.jpg`
    """
    bucket, key = split_path(path)
    async with opened(directory) as namespace:
        steps = await (await namespace.bucket(bucket)).locate(key)
        layout = namespace.client.layout
    if json:
        # The top level is where the file's head is, and with it a small file's bytes.
        head = next((step for step in steps if step.role == "shard"), steps[0])
        place = {"object": head.object, "hash": head.hash, "pg": head.pg, "osds": head.osds}
        print_json(
            {
                "bucket": bucket,
                "key": key,
                "epoch": layout.map.epoch,
                **place,
                "steps": [msgspec.structs.asdict(step) for step in steps],
            }
        )
        return
    print(f"{printable(bucket)}/{printable(key)}, worked out from epoch {layout.map.epoch} of the map")
    for step in steps[:SHOWN_STEPS]:
        _print_step(layout, step)
    if len(steps) > SHOWN_STEPS:
        print(f"\nand {len(steps) - SHOWN_STEPS:,} more chunks: --json lists them all")
