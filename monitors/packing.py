"""What the primaries say of packed chunks, summed for `status` and for the removal of an OSD. Pure."""

from collections import Counter
from collections.abc import Iterator, Mapping

import msgspec

from crushstore.admin.status import Packing, Problem, Wider
from crushstore.packing.schemes import MOST_DATA, Coding, Scheme, Tolerance
from crushstore.placement.cluster_map import Osd
from crushstore.placement.features import Feature
from crushstore.placement.layout import Layout
from crushstore.wire.osd_reports import Beacon, ChunkCounts

_USUAL_WIDTH = 6


class FragmentCensus:
    def __init__(self, layout: Layout, beacons: Mapping[int, Beacon]) -> None:
        self._map = cluster_map = layout.map
        live = [beacon for osd, beacon in beacons.items() if osd in cluster_map.osds and cluster_map.osds[osd].up]
        self._reports = reports = [beacon.packing for beacon in live if beacon.packing]
        # A report under an older map may be followed by a swap that this map would not allow.
        counted = {
            pg
            for beacon in live
            if beacon.packing and beacon.epoch == cluster_map.epoch
            for pg in beacon.packing.counted
        }
        self._counted_pgs = len(counted if Feature.PACKING in cluster_map.features else layout.pgs)
        self.counted = self._counted_pgs == len(layout.pgs)
        self.held: Counter[int] = Counter()
        counts: Counter[str] = Counter()
        self.survives: Tolerance | None = None
        for report in reports:
            self.held.update(report.fragments)
            counts.update(msgspec.structs.asdict(report.chunks))
            if report.survives is not None:
                self.survives = Tolerance(*report.survives).least(self.survives or Tolerance(*report.survives))
        self.chunks = ChunkCounts(**counts)
        involved = {osd for report in reports for osd in report.stranded}
        # The OSDs that are down, and without which some chunk cannot be read.
        self.awaited = sorted(osd for osd in involved if osd in cluster_map.osds and not cluster_map.osds[osd].up)

    def can_spare(self, osd: Osd, force: bool) -> bool:
        """No stub names the OSD, or can come to. By force, a dead one may go while others make up for it."""
        if Feature.PACKING not in self._map.features:
            return True
        if force and not osd.up:
            return self.counted
        return self.counted and not self.held[osd.id] and not (osd.up and osd.inside)

    def _sum(self, field: str) -> int:
        return sum(getattr(report, field) for report in self._reports)

    def status(self) -> Packing:
        coding, copies = Coding(self._map), self._map.settings.copies
        scheme = coding.scheme if Feature.PACKING in self._map.features else None
        schemes: Counter[str] = Counter()
        for report in self._reports:
            schemes.update(report.schemes)
        data_bytes, compressed_bytes, stored_bytes = map(self._sum, ("data_bytes", "compressed_bytes", "stored_bytes"))
        times = scheme.width / scheme.data if scheme else copies
        return Packing(
            scheme=str(scheme or "copies"),
            bytes_per_byte=round(times, 3),
            survives=str(coding.promise()),
            counted=self.counted and not self._sum("unchecked_pgs"),
            counted_pgs=self._counted_pgs,
            chunks=self.chunks,
            schemes=dict(schemes),
            unpacked_bytes=self._sum("unpacked_bytes"),
            data_bytes=data_bytes,
            compressed_bytes=compressed_bytes,
            stored_bytes=stored_bytes,
            saved_bytes=data_bytes * copies - stored_bytes,
            wider=_wider(coding, scheme, times, compressed_bytes + self._sum("unpacked_bytes")),
            awaited_osds=self.awaited,
        )

    def problems(self) -> Iterator[Problem]:
        chunks, osds = self.chunks, self._map.osds
        if chunks.unreadable:
            yield Problem(
                "chunks_unreadable",
                "error",
                f"{_chunks(chunks.unreadable)} too few live fragments and cannot be read",
                f"The rest are on {_names(self.awaited)}.",
                "Bring one of those OSDs back. If they are gone for good, see what is affected: crushstore lost",
            )
        if chunks.damaged:
            yield Problem(
                "chunks_damaged",
                "error",
                f"{_chunks(chunks.damaged)} more damaged fragments than parity can make up for",
                "They are missing, or failed their checksums.",
                "List them with: crushstore scrub. Then overwrite or delete their files, and empty their trash.",
            )
        down = sorted(osd for osd in self.held if osd in osds and not osds[osd].up)
        full = sorted(osd.id for osd in osds.values() if osd.up and osd.fullness in ("no_backfill", "full"))
        why = f"There is no room on {_names(full)}." if full and chunks.blocked else ""
        follow = (
            "Delete data, or add an OSD: crushstore osd add" if why else "Nothing. To follow it, run: crushstore wait"
        )
        if degraded := chunks.degraded + chunks.flawed:
            action = follow
            if waited_for := [osd for osd in down if osds[osd].inside]:
                action = f"Bring {_names(waited_for)} back, or heal at once with: crushstore osd drain {waited_for[0]}"
            cause = f"They were on {_names(down)}." if down else "They are damaged, or their OSD was removed."
            yield Problem(
                "chunks_degraded", "warning", f"{_chunks(degraded)} fragments missing", f"{cause} {why}".strip(), action
            )
        if chunks.misplaced:
            summary = f"{_chunks(chunks.misplaced)} fragments in the wrong place"
            yield Problem("chunks_moving", "warning", summary, why or "They move in the background.", follow)
        if chunks.recoding:
            summary = f"{_chunks(chunks.recoding)} another scheme than the one that is wanted now"
            yield Problem("chunks_recoding", "note", summary, why or "They are recoded in the background.", follow)
        if (asked := self._map.settings.coding) not in ("auto", "off") and not Coding(self._map).by_hand:
            why = "Until there are, cold data is coded as with auto."
            yield Problem(
                "coding_too_wide", "note", f"Too few OSDs are in for {asked}", why, "Add one: crushstore osd add"
            )


def _chunks(count: int) -> str:
    return "1 chunk has" if count == 1 else f"{count:,} chunks have"


def _names(osds: list[int]) -> str:
    return ", ".join(f"osd.{osd}" for osd in osds) or "OSDs that were removed"


def _wider(coding: Coding, scheme: Scheme | None, times: float, packed_bytes: int) -> Wider | None:
    osds = len(coding.spread.leaves)
    if scheme is None:
        width = min(osds, _USUAL_WIDTH)
        wider = Scheme(width - (parity := 2 if width > 3 else 1), parity)
    else:
        wider = Scheme(scheme.data + 1, scheme.parity - (scheme.width == osds))
    if not 2 <= wider.data <= MOST_DATA or not wider.parity or wider.width / wider.data >= times:
        return None
    saves_bytes = round(packed_bytes * (times - wider.width / wider.data))
    return Wider(str(wider), round(wider.width / wider.data, 3), saves_bytes, coding.describe(wider))
