"""How busy a shard is, and where. It is kept in the primary's memory alone."""

SAMPLE_CALLS = 512  # One call in this many is noted.
SAMPLES = 256
CALLS_PER_SECOND = 3000  # A shard that keeps this up for all its samples is busy.
LEAST_FILES = 4096  # Fewer are not worth a second shard, whose cost every listing of them would pay.


class Load:
    __slots__ = ("_places", "_since", "busy_places", "calls_to_sample")

    def __init__(self) -> None:
        self.calls_to_sample = SAMPLE_CALLS
        self.busy_places: list[int] = []  # The samples of a busy spell, until the chore takes them.
        self._places: list[int] = []
        self._since = 0.0

    def note(self, place: int, seconds: float, files: int) -> bool:
        """Take a sample. True means that the shard has just been found busy."""
        self.calls_to_sample = SAMPLE_CALLS
        if not self._places:
            self._since = seconds
        self._places.append(place)
        if len(self._places) < SAMPLES:
            return False
        places, self._places = self._places, []
        if files < LEAST_FILES or (seconds - self._since) * CALLS_PER_SECOND > SAMPLES * SAMPLE_CALLS:
            return False
        self.busy_places = places
        return True
