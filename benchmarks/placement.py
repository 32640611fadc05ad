"""Balance, data movement and cost of the map, on clusters of 10, 100 and 1,000 OSDs.

    python -m benchmarks.placement [--osds N]... [--adds K]

No daemon runs: this drives the monitor's own transition function. Times are CPU times.
"""

import argparse
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from crushstore.admin.calls import AddOsd
from crushstore.placement.cluster_map import Address, Osd, encode_map
from crushstore.placement.layout import Layout
from crushstore.wire.osd_reports import Boot, ChangeMembers
from monitors.epochs import changes
from monitors.epochs.transition import advance


def timed[Result](work: Callable[[], Result]) -> tuple[Result, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def make_osd(osd: int, host: int, racks: int, weight: int) -> Osd:
    return Osd(osd, Address(f"host{host}", f"osd.{osd}"), f"{osd:016x}", f"d{osd}", weight, f"rack{host % racks}")


def fullest(layout: Layout, place: Callable[[int], Iterable[int]]) -> float:
    """The most that any OSD holds, over its weight's share."""
    held = Counter(osd for pg in layout.pgs for osd in place(pg))
    per_weight = held.total() / sum(osd.weight for osd in layout.map.osds.values())
    return max(count / (layout.map.osds[osd].weight * per_weight) for osd, count in held.items())


def add_one(layout: Layout, osd: Osd) -> tuple[Layout, float, float]:
    """Return the settled layout, the copies made over the new OSD's fair share, and the monitor's seconds."""
    grown, seconds = timed(lambda: advance(layout, changes.add_osd(layout, AddOsd(osd))))
    grown = advance(
        grown, changes.boot(grown, Boot(osd.id, osd.disk, 1, osd.address, osd.drive, features=len(grown.map.features)))
    )
    copied = sum(len(grown.targets(pg)) for pg in grown.pgs)
    fair = 3 * len(grown.pgs) * osd.weight / sum(each.weight for each in grown.map.osds.values())
    asks = [(pg, grown.map.terms[pg], grown.members(pg) + grown.targets(pg)) for pg in grown.map.pinned]
    return advance(grown, changes.change_members(grown, ChangeMembers(asks, grown.map.pg_bits))), copied / fair, seconds


def measure(count: int, adds: int, mixed: bool) -> dict[str, str]:
    chance = random.Random(count)
    hosts, racks = max(5, count // 10), 10 if count >= 1000 else 1
    weights = (4000, 8000) if mixed else (4000,)
    osds = [make_osd(osd, osd % hosts, racks, chance.choice(weights)) for osd in range(count)]
    first = changes.first_map("benchmark", osds, ())
    layout = Layout(replace(first, osds={osd.id: replace(osd, up=True, boot=1) for osd in osds}))
    _, cold = timed(lambda: [layout.members(pg) for pg in layout.pgs])
    _, warm = timed(lambda: [layout.members(pg) for _ in range(50) for pg in layout.pgs])
    failed, failure = timed(lambda: advance(layout, changes.mark_down(layout, {0: 1})))
    encoded, encoding = timed(lambda: encode_map(failed.map))
    row = {
        "OSDs": f"{count:,}{', two sizes' if mixed else ''}",
        "PGs": f"{len(layout.pgs):,}",
        "Fullest, CRUSH alone": f"{fullest(layout, layout.drawn):.2f}x",
        "Lookup, first": f"{cold / len(layout.pgs) * 1e6:.0f} µs",
        "Lookup, again": f"{warm / 50 / len(layout.pgs) * 1e9:.0f} ns",
        "Map change, a failure": f"{failure * 1e3:.1f} ms",
        "Map size": f"{len(encoded) / 1024:.1f} KiB",
        "Encoding it for every OSD": f"{encoding * count * 1e3:.1f} ms",
    }
    worst, moved, seconds = fullest(layout, layout.wanted), [], []
    for osd in range(count, count + adds):
        layout, ratio, took = add_one(layout, make_osd(osd, chance.randrange(hosts), racks, chance.choice(weights)))
        moved.append(ratio)
        seconds.append(took)
        worst = max(worst, fullest(layout, layout.wanted))
    return row | {
        "Map change, an added OSD": f"{statistics.median(seconds) * 1e3:.0f} ms",
        "Fullest, balanced, worst": f"{worst:.3f}x",
        "Moved by an add, mean": f"{statistics.mean(moved):.2f}x",
        "Moved by an add, worst": f"{max(moved):.2f}x",
        "PGs after the adds": f"{len(layout.pgs):,}",
        "Map size after the adds": f"{len(encode_map(layout.map)) / 1024:.1f} KiB",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--osds", type=int, action="append")
    parser.add_argument("--adds", type=int, default=10, help="how many OSDs to add to each map, one at a time")
    options = parser.parse_args()
    rows = [measure(count, options.adds, mixed) for count in options.osds or (10, 100, 1000) for mixed in (False, True)]
    for index, name in enumerate(rows[0]):
        print("|", " | ".join([name, *(row[name] for row in rows)]), "|")
        if index == 0:
            print("|---" * (len(rows) + 1) + "|")


if __name__ == "__main__":
    main()
