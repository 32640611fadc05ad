"""The first line on a link between hosts. Its shape never changes, so any release can say why it refuses another."""

import msgspec

# Raise PROTOCOL when a message changes, and OLDEST_PROTOCOL when peers below it can no longer be understood.
# A new last field with a default needs neither: older peers skip it.
PROTOCOL = 1
OLDEST_PROTOCOL = 1
MAX_GREETING_BYTES = 1024


class Greeting(msgspec.Struct):
    protocol: int = PROTOCOL
    oldest: int = OLDEST_PROTOCOL


def objection(host: str, theirs: Greeting) -> str | None:
    if theirs.protocol < OLDEST_PROTOCOL:
        return (
            f"host {host} is too old: it speaks protocol {theirs.protocol}, and this host needs "
            f"{OLDEST_PROTOCOL} or later. Upgrade crushstore on {host}"
        )
    if theirs.oldest > PROTOCOL:
        return (
            f"host {host} is too new: it needs protocol {theirs.oldest} or later, and this host speaks "
            f"{PROTOCOL}. Upgrade crushstore on this host"
        )
    return None
