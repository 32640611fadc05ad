"""Durations as people type them."""

import re

from crushstore.errors import CrushstoreError

_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse_seconds(text: str) -> int:
    """A number with a unit. Only 0 needs none, since `30` could as well be days as seconds."""
    found = re.fullmatch(r"0|([0-9]{1,5}) ?([smhd])", text.strip().lower())
    if not found:
        raise CrushstoreError(f"{text!r} is not a duration. Write it as 90s, 10m, 12h or 30d.")
    return int(found[1] or 0) * _UNIT_SECONDS[found[2] or "s"]


def format_seconds(seconds: int) -> str:
    """In the largest unit that is exact, so that it can be typed again."""
    unit = next(unit for unit, size in _UNIT_SECONDS.items() if seconds % size == 0)
    return f"{seconds // _UNIT_SECONDS[unit]}{unit}" if seconds else "0"
