"""What is wrong with the cluster, why, and what to do about it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from crushstore.admin.status import Health, MonitorStatus, OsdStatus, Problem, Status
from crushstore.placement.cluster_map import Osd
from crushstore.placement.layout import Layout
from crushstore.wire.osd_reports import Beacon
from monitors.capacity import capacity_of
from monitors.census import Census, current_reports, separate_drives
from monitors.detector import QUIET_SECONDS, Detector
from monitors.epochs.changes import usual_min_copies
from monitors.packing import FragmentCensus

_MAX_NAMES = 8


def build_status(
    layout: Layout, beacons: Mapping[int, Beacon], detector: Detector, monitors: list[MonitorStatus], frozen: str
) -> Status:
    cluster_map = layout.map
    osds = [cluster_map.osds[osd] for osd in sorted(cluster_map.osds)]
    alive = {osd.id for osd in osds if osd.up and detector.silent_seconds(osd.id) < QUIET_SECONDS}
    current = {osd: beacon for osd, beacon in beacons.items() if osd in alive and detector.is_current(osd, beacon.boot)}
    census = Census(layout, alive, current_reports(layout, current))
    fragments = FragmentCensus(layout, current)
    problems = [
        *_monitor_problems(monitors, frozen),
        *_stopped_pgs(census),
        *_osd_problems(census, detector, fragments.held),
        *_recovery(census),
        *fragments.problems(),
        *_space_problems(osds),
        *_damage(current),
        *_advice(census),
    ]
    problems.sort(key=lambda problem: ("error", "warning", "note").index(problem.severity))
    worst = problems[0].severity if problems else "note"
    health: Health = "ok" if worst == "note" else worst
    gauges: dict[str, float] = {}
    for beacon in current.values():
        for name, value in beacon.gauges.items():
            gauges[name] = gauges.get(name, 0) + value
    return Status(
        health=health,
        cluster=cluster_map.cluster,
        epoch=cluster_map.epoch,
        pgs=census.counts(),
        pg_states=census.letters(),
        survives=census.survives(fragments.survives),
        capacity=capacity_of(census, beacons),
        problems=problems,
        osds=[_osd_status(osd, census, beacons.get(osd.id), fragments.held[osd.id]) for osd in osds],
        monitors=monitors,
        settings=cluster_map.settings,
        gauges=gauges,
        packing=fragments.status(),
    )


def _osd_status(osd: Osd, census: Census, beacon: Beacon | None, fragments: int) -> OsdStatus:
    status = OsdStatus(
        id=osd.id,
        host=osd.host,
        rack=osd.rack,
        drive=osd.drive,
        up=osd.up,
        inside=osd.inside,
        drained=osd.drained,
        weight=osd.weight / 1000,
        fullness=osd.fullness,
        pgs=census.member_of[osd.id],
        wanted_pgs=census.wanted_for[osd.id],
        fragments=fragments,
    )
    if beacon is not None:
        status.used_bytes, status.free_bytes = beacon.used_bytes, beacon.free_bytes
        status.total_bytes, status.counters = beacon.total_bytes, beacon.counters
    return status


def _names(osds: Iterable[int]) -> str:
    ids = sorted(set(osds))
    more = f" and {len(ids) - _MAX_NAMES} more" if len(ids) > _MAX_NAMES else ""
    return ", ".join(f"osd.{osd}" for osd in ids[:_MAX_NAMES]) + more


def _pgs(pgs: list[int], one: str, many: str) -> str:
    return f"1 PG {one}" if len(pgs) == 1 else f"{len(pgs):,} PGs {many}"


def _monitor_problems(monitors: list[MonitorStatus], frozen: str) -> Iterator[Problem]:
    quorum = any(monitor.votes for monitor in monitors)
    if not quorum:
        yield Problem(
            "no_quorum",
            "error",
            "The monitors have no quorum, so the map is frozen",
            f"The monitor that was asked says: {frozen}. Reads and writes go on until an OSD fails.",
            "Bring back most of the monitors' hosts. If they are gone for good, see: crushstore recover --help",
        )
    for monitor in monitors:
        if not monitor.up:
            yield Problem(
                "monitor_down",
                "warning",
                f"The monitor on {monitor.host} is down",
                "It does not answer the other monitors.",
                f"Run crushstore up on that host. If it is gone for good: crushstore monitor remove {monitor.host}",
            )
        elif quorum and not monitor.votes:
            yield Problem(
                "monitor_not_voting",
                "warning",
                f"The monitor on {monitor.host} is not in the quorum",
                "Its etcd member is joining, restarting, or cut off from the others.",
                "This takes a few seconds. If it lasts, read etcd.log in that host's logs folder.",
            )
    if len(monitors) % 2 == 0 and monitors:
        yield Problem(
            "even_monitors",
            "note",
            f"There are {len(monitors)} monitors",
            "An even number survives no more failures than one fewer.",
            "Join another host with --monitor.",
        )


def _stopped_pgs(census: Census) -> Iterator[Problem]:
    layout, by_state = census.layout, census.by_state

    def missing(pgs: list[int]) -> list[int]:
        return [osd for pg in pgs for osd in layout.members(pg) if osd not in census.alive]

    if pgs := by_state["down"]:
        yield Problem(
            "pgs_down",
            "error",
            f"{_pgs(pgs, 'has', 'have')} no live copy and cannot be read or written",
            f"Every current copy is on {_names(missing(pgs))}.",
            "Bring one of those OSDs back. If they are gone for good, see what is affected: crushstore lost",
        )
    if pgs := by_state["waiting"]:
        copying = [pg for pg in pgs if layout.targets(pg)]
        dead = missing(pgs)
        why = f"Fewer than min_copies ({layout.map.settings.min_copies}) are alive"
        why += f": {_names(dead)} cannot be reached." if dead else "."
        if len(copying) == len(pgs):
            action = "Nothing: each is being copied to another OSD, and serves again when that is done."
        else:
            action = (
                "Bring one of them back. Otherwise these PGs are copied to other OSDs when healing starts. "
                "If there are no others: crushstore osd add"
            )
        summary = f"{_pgs(pgs, 'has', 'have')} too few live copies and cannot be read or written"
        yield Problem("pgs_waiting", "error", summary, why, action, _filled(census, copying))
    if pgs := by_state["peering"]:
        dead = missing(pgs)
        leaders = _names(layout.members(pg)[0] for pg in pgs)
        yield Problem(
            "pgs_peering",
            "warning",
            f"{_pgs(pgs, 'is', 'are')} starting, and requests wait meanwhile",
            f"They wait for {_names(dead)}." if dead else f"{leaders} must first make the copies identical.",
            "This takes a few seconds. If it lasts, read those OSDs' logs, and check that they reach each other.",
        )
    if pgs := [pg for pg, report in census.reports.items() if report.stalled]:
        yield Problem(
            "pgs_await_good_copy",
            "error",
            f"{_pgs(pgs, 'is', 'are')} not healing",
            "A record is damaged on the only live copy, and a member that is down may have a good one.",
            "Bring that OSD back. To give the record up instead, run: crushstore osd remove ID",
        )
    if pgs := [pg for pg, report in census.reports.items() if report.lost_records]:
        yield Problem(
            "records_lost",
            "error",
            f"{_pgs(pgs, 'holds', 'hold')} records that are damaged on every copy",
            f"{sum(census.reports[pg].lost_records for pg in pgs):,} failed their checksums on all members.",
            "List them with: crushstore scrub. Then overwrite or delete their files, and empty their trash.",
        )


def _osd_problems(census: Census, detector: Detector, fragments: Counter[int]) -> Iterator[Problem]:
    settings = census.layout.map.settings
    for osd in census.layout.map.osds.values():
        name = f"osd.{osd.id} on {osd.host}"
        start = f"Start it with: crushstore osd start {osd.id}"
        replace = f"If its disk is dead: crushstore osd add, then crushstore osd remove {osd.id}"
        held = census.member_of[osd.id] + fragments[osd.id]
        if osd.drained:
            again = f"crushstore osd drain {osd.id} --cancel"
            again = again if osd.up else f"crushstore osd start {osd.id}, then {again}"
            action = f"To use it again: {again}"
            if held:
                yield Problem("osd_draining", "note", f"{name} is draining", "Its data moves to the others.", action)
            else:
                action += f". To give it up: crushstore osd remove {osd.id}"
                yield Problem(
                    "osd_drained", "note", f"{name} is drained", "No PG needs it, and it gets no new data.", action
                )
        if osd.id in census.alive or (osd.drained and not held):
            continue
        if osd.up:
            why = f"No monitor has heard from it for {detector.silent_seconds(osd.id):.0f} s."
            yield Problem("osd_silent", "warning", f"{name} is silent", why, "Check its process and its network.")
        elif not osd.inside:
            # Once its data is rebuilt, nothing is at risk. Until then the PGs' own problems set the health.
            why = "It stayed down, so its PGs no longer belong on it."
            yield Problem("osd_out", "note", f"{name} is down and out", why, f"{start}. {replace}")
        else:
            down = detector.down_seconds(osd.id)
            why = f"It has been down for {down:.0f} s. " if osd.boot else "It has never started. "
            if damping := detector.damping_seconds(osd, osd.boot):
                why += f"It keeps dropping out, so it is held down for another {damping:.0f} s. "
            if settings.maintenance:
                why += "Maintenance mode holds healing off."
            else:
                why += f"Healing starts in {max(0, settings.heal_after_seconds - down):.0f} s."
            yield Problem("osd_down", "warning", f"{name} is down", why, f"{start}. {replace}")


def _filled(census: Census, pgs: list[int]) -> float | None:
    if not pgs:
        return None
    return sum(census.reports[pg].filled for pg in pgs if pg in census.reports) / len(pgs)


def _recovery(census: Census) -> Iterator[Problem]:
    layout = census.layout
    osds, copies = layout.map.osds, layout.map.settings.copies
    for state, what in (("degraded", f"fewer than {copies} copies"), ("moving", "copies in the wrong place")):
        pgs = census.by_state[state]
        if not pgs:
            continue
        lacking = {osd for pg in pgs for osd in layout.wanted(pg) if osd not in layout.members(pg)}
        full = {osd for osd in lacking if osds[osd].up and osds[osd].fullness in ("no_backfill", "full")}
        down = {osd for osd in lacking if not osds[osd].up}
        copying = [pg for pg in pgs if set(layout.targets(pg)) - full]
        reasons, action = [], "Nothing. To follow it, run: crushstore wait"
        if copying:
            reasons.append(f"{_pgs(copying, 'is', 'are')} being copied to {_names(lacking - full - down)}.")
        if down:
            reasons.append(f"Copies belong on {_names(down)}, which cannot be reached.")
            action = f"Bring {_names(down)} back, or heal at once with: crushstore osd drain {min(down)}"
        if full:
            reasons.append(f"Stuck: there is no room for more copies on {_names(full)}.")
            action = "Delete data, or add an OSD: crushstore osd add"
        if state == "degraded" and (usable := len(layout.crush.leaves) - len(down)) < copies:
            reasons.append(f"There are too few working OSDs ({usable}) to hold {copies} copies.")
            action = "Bring an OSD back, or add one: crushstore osd add"
        why = " ".join(reasons) or "Their primaries are about to hand over."
        summary = f"{_pgs(pgs, 'has', 'have')} {what}"
        yield Problem(f"pgs_{state}", "warning", summary, why, action, _filled(census, copying))


def _space_problems(osds: list[Osd]) -> Iterator[Problem]:
    action = "Delete data, or add an OSD: crushstore osd add"
    if full := [osd.id for osd in osds if osd.up and osd.fullness == "full"]:
        why = "Writes are refused. Reads and deletes go on."
        yield Problem("osd_full", "error", f"The disk is full on {_names(full)}", why, action)
    if tight := [osd.id for osd in osds if osd.up and osd.fullness in ("near_full", "no_backfill")]:
        why = "As it fills, it first stops taking copies from other OSDs, and then refuses writes."
        yield Problem("osd_near_full", "warning", f"The disk is nearly full on {_names(tight)}", why, action)


def _damage(beacons: Mapping[int, Beacon]) -> Iterator[Problem]:
    found = {osd: count for osd, beacon in beacons.items() if (count := beacon.counters.get("damaged_records"))}
    if found:
        yield Problem(
            "damage_found",
            "note",
            f"Damaged copies were found on {_names(found)}",
            f"{sum(found.values()):,.0f} failed their checksums since those OSDs started. Good copies repair them.",
            "Check the drives. An OSD keeps its latest damaged files in its folder, under damaged/.",
        )


def _advice(census: Census) -> Iterator[Problem]:
    cluster_map = census.layout.map
    settings = cluster_map.settings
    if settings.maintenance:
        why = "An OSD that stays down is not healed."
        yield Problem("maintenance", "warning", "Maintenance mode is on", why, "End it: crushstore maintenance off")
    if settings.copies == 1:
        why = "If any OSD is lost, so is a part of the files."
        yield Problem("one_copy", "note", "Only one copy is kept", why, "Keep three: crushstore config set copies 3")
    if settings.min_copies < (usual := usual_min_copies(settings.copies)):
        yield Problem(
            "low_min_copies",
            "note",
            f"min_copies is {settings.min_copies}",
            f"While OSDs are down, a write is accepted with only {settings.min_copies} of {settings.copies} copies.",
            f"Nothing: it rises to {usual} once every PG has that many copies."
            if cluster_map.next_min_copies
            else f"Raise it: crushstore config set min_copies {usual}",
        )
    if separate_drives(osd for osd in cluster_map.osds.values() if not osd.drained) == 1:
        why = "If that drive fails, everything is lost."
        action = "Add an OSD on another drive: crushstore osd add --data PATH"
        yield Problem("one_drive", "note", "Every copy is on one drive", why, action)
