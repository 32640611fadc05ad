"""How many clients a gateway process serves, and how long it waits for them."""

from dataclasses import dataclass

STALLED_SECONDS = 5  # A client that has kept us waiting for longer makes way for others.


@dataclass(frozen=True)
class Limits:
    connections: int = 2048
    patience_seconds: float = 60
    slowest_bytes_per_second: int = 1024
    tick_seconds: float = 0.5
