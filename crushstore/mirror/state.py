"""What a mirror's worker keeps for whoever works next."""

import msgspec

from crushstore.mirror.layout import require_known

FORMAT = 1
# A request that got no answer may take effect after a later one. S3 refuses any that is older than 15 minutes.
DOUBT_SECONDS = (10, 60, 1000)
BENEATH = "\0"  # No key has it. After a folder's name, it stands for whatever may have been left in that folder.
_MOST_DOUBTED_BYTES = 1 << 20
_DOUBT_BYTES = 20


class State(msgspec.Struct):
    format: int
    copied_to: str | None = ""  # The first copy has done the keys up to this. None once it has done them all.
    ready: bool = False  # And the changes that came meanwhile.
    left_out: dict[str, str] = {}  # Files that could not be copied, and why. They are tried again.
    # Keys that a request without an answer may yet change, and the seconds at which to look at them again.
    doubted: dict[str, tuple[int, ...]] = {}
    witness: str = ""  # A key that was copied. If the target loses it, it has probably been emptied.

    def doubt(self, keys: list[str], now_ns: int, *, on_suspicion: bool = False) -> None:
        """What is doubted only `on_suspicion` leaves half the room to the rest."""
        room = _MOST_DOUBTED_BYTES // (1 + on_suspicion)
        room -= len("".join(self.doubted).encode()) + _DOUBT_BYTES * len(self.doubted)
        due = tuple(now_ns // 10**9 + seconds for seconds in DOUBT_SECONDS)
        for key in keys:
            if key in self.doubted or (room := room - len(key.encode()) - _DOUBT_BYTES) >= 0:
                self.doubted[key] = due


def decode_state(data: bytes) -> State:
    state = msgspec.msgpack.decode(data, type=State) if data else State(FORMAT)
    require_known(state.format)
    return state
