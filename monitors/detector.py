"""Decides which OSDs have failed, from beacons and from what their peers report. No I/O."""

from collections import defaultdict, deque
from collections.abc import Callable

from crushstore.placement.cluster_map import ClusterMap, Osd
from crushstore.wire.osd_reports import BEACON_SECONDS, SILENCE_SECONDS, ReportFailure

TICK_SECONDS = 0.1
# After a start, or after hearing nobody, OSDs get this long to turn up before PGs go on without them.
GRACE_SECONDS = 5.0
FIRST_BOOT_SECONDS = 20.0
# Silence reports are gathered for this long, to see who else complains, and forgotten if they are not repeated.
GATHER_SECONDS = 0.75
REPORT_SECONDS = 3.0
QUIET_SECONDS = 4 * BEACON_SECONDS
FLAP_MEMORY_SECONDS = 300.0
MAX_DAMPING_SECONDS = 30.0
CRASH_MEMORY_SECONDS = 60.0
FREE_RESTARTS = 6
RESTART_DAMPING_SECONDS = 3.0


class AwakeClock:
    """Counts only time in which this process ran, so that its own pauses are not taken for others' silence."""

    def __init__(self, monotonic: Callable[[], float]) -> None:
        self._monotonic = monotonic
        self._ticked = monotonic()
        self._counted = 0.0

    def __call__(self) -> float:
        return self._counted + min(self._monotonic() - self._ticked, 5 * TICK_SECONDS)

    def tick(self) -> None:
        self._counted, self._ticked = self(), self._monotonic()


class Detector:
    def __init__(self, cluster_map: ClusterMap, now: Callable[[], float]) -> None:
        self._map = cluster_map
        self._now = now
        self._changed_at = dict.fromkeys(cluster_map.osds, now())  # When each went up or down.
        self._heard_at: dict[int, float] = {}  # By this monitor or another.
        self._heard_here: dict[int, tuple[int, float]] = {}
        self._anyone_at = now()
        self._grace_from = self._grace_until = now()
        self._refused: dict[int, float] = {}
        self._reports: dict[tuple[int, int], tuple[float, float]] = {}  # (reporter, accused): first and last time.
        self._flaps: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=8))
        self._restarts: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=FREE_RESTARTS))
        self.extend_grace()

    def observe(self, cluster_map: ClusterMap) -> None:
        before, self._map, now = self._map, cluster_map, self._now()
        for osd in cluster_map.osds.values():
            was = before.osds.get(osd.id)
            if was is not None and (was.up, was.boot) == (osd.up, osd.boot):
                continue
            self._changed_at[osd.id] = now
            self._refused.pop(osd.id, None)
            self._reports = {pair: times for pair, times in self._reports.items() if osd.id not in pair}
            if was is not None and osd.up:
                (self._flaps if was.boot == osd.boot else self._restarts)[osd.id].append(now)
                self._heard_at[osd.id] = self._anyone_at = now

    def is_current(self, osd: int, boot: int) -> bool:
        return osd in self._map.osds and self._map.osds[osd].boot == boot

    def _is_up(self, osd: int) -> bool:
        return osd in self._map.osds and self._map.osds[osd].up

    def heard(self, osd: int, boot: int) -> None:
        if self.is_current(osd, boot):
            self._heard_here[osd] = boot, self._now()
            self.heard_elsewhere(osd, boot, 0)

    def heard_elsewhere(self, osd: int, boot: int, age_seconds: float) -> None:
        if self.is_current(osd, boot):
            at = self._now() - age_seconds
            self._heard_at[osd] = max(at, self._heard_at.get(osd, at))
            self._anyone_at = max(at, self._anyone_at)

    def list_heard(self) -> list[tuple[int, int, float]]:
        now = self._now()
        return [(osd, boot, now - at) for osd, (boot, at) in self._heard_here.items() if now - at < SILENCE_SECONDS]

    def silent_seconds(self, osd: int) -> float:
        return self._now() - self._heard_at.get(osd, self._changed_at[osd])

    def down_seconds(self, osd: int) -> float:
        return self._now() - self._changed_at[osd]

    def refused(self, osd: int, boot: int) -> None:
        if self.is_current(osd, boot) and self._is_up(osd):
            self._refused[osd] = self._now()

    def report(self, call: ReportFailure) -> None:
        pair = call.reporter, call.osd
        if not self.is_current(call.reporter, call.reporter_boot) or not self.is_current(call.osd, call.boot):
            return
        if not all(map(self._is_up, pair)):
            return
        now = self._now()
        if call.refused:
            self._refused[call.osd] = now
        # Otherwise the silence began while one of the two was down, and says nothing about now.
        elif all(now - self._changed_at[osd] > QUIET_SECONDS for osd in pair):
            first, last = self._reports.get(pair, (now, now))
            self._reports[pair] = first if now - last < REPORT_SECONDS else now, now

    def extend_grace(self) -> None:
        now = self._now()
        if now >= self._grace_until:
            self._grace_from = now
        self._grace_until = now + GRACE_SECONDS

    def tick(self) -> None:
        # A monitor that hears nobody is more likely cut off, or early, than the only survivor.
        if self._now() - self._anyone_at > QUIET_SECONDS:
            self.extend_grace()

    def spared(self) -> set[int]:
        """The OSDs that may just not have started yet."""
        now = self._now()
        return {
            osd.id
            for osd in self._map.osds.values()
            if (now < self._grace_until and self._heard_at.get(osd.id, float("-inf")) < self._grace_from)
            or (not osd.boot and self.down_seconds(osd.id) < FIRST_BOOT_SECONDS)
        }

    def failed(self) -> dict[int, int]:
        """The OSDs to mark down, with their boots."""
        now, spared = self._now(), self.spared()
        self._refused = {osd: at for osd, at in self._refused.items() if now - at < REPORT_SECONDS}
        self._reports = {pair: at for pair, at in self._reports.items() if now - at[1] < REPORT_SECONDS}
        accused = {osd for _, osd in self._reports}
        failed = {
            osd.id
            for osd in self._map.osds.values()
            if osd.up
            and osd.id not in spared
            and (
                osd.id in self._refused
                or self.silent_seconds(osd.id) > (QUIET_SECONDS if osd.id in accused else SILENCE_SECONDS)
            )
        }
        if not failed and any(now - first > GATHER_SECONDS for first, _ in self._reports.values()):
            failed = self._blame([pair for pair in self._reports if spared.isdisjoint(pair)])
        return {osd: self._map.osds[osd].boot for osd in sorted(failed)}

    def _blame(self, quarrels: list[tuple[int, int]]) -> set[int]:
        """All these OSDs reach a monitor, but not each other. Pick few whose absence ends every quarrel."""
        blamed = set()
        while quarrels:
            rivals = defaultdict(set)
            for reporter, accused in quarrels:
                rivals[reporter].add(accused)
                rivals[accused].add(reporter)
            named = {accused for _, accused in quarrels}
            # Blaming the same one as last time lets damping build up.
            *_, worst = max((len(rivals[osd]), self._recent_flaps(osd), osd in named, osd) for osd in rivals)
            blamed.add(worst)
            quarrels = [pair for pair in quarrels if worst not in pair]
        return blamed

    def overdue(self) -> dict[int, int]:
        """The OSDs to mark out, with their boots."""
        settings, osds = self._map.settings, self._map.osds.values()
        if settings.maintenance or not any(osd.up for osd in osds):
            return {}
        late = [o for o in osds if o.inside and not o.up and self.down_seconds(o.id) >= settings.heal_after_seconds]
        spared = self.spared() if late else set()
        return {osd.id: osd.boot for osd in late if osd.id not in spared}

    def _recent_flaps(self, osd: int) -> int:
        return sum(self._now() - at < FLAP_MEMORY_SECONDS for at in self._flaps[osd])

    def damping_seconds(self, osd: Osd, boot: int) -> float:
        """How much longer an OSD that keeps failing must stay down."""
        if osd.up:
            return 0
        if boot == osd.boot:
            flaps = self._recent_flaps(osd.id)
            delay = min(2.0 ** (flaps - 1), MAX_DAMPING_SECONDS) if flaps else 0
        else:
            recent = sum(self._now() - at < CRASH_MEMORY_SECONDS for at in self._restarts[osd.id])
            delay = RESTART_DAMPING_SECONDS if recent >= FREE_RESTARTS else 0
        return max(0, delay - self.down_seconds(osd.id))
