"""Sizes as people type them."""

import math
import re
from fractions import Fraction

from crushstore.errors import CrushstoreError

_UNITS = "kmgtp"


def parse_bytes(text: str) -> int:
    """K, M, G, T and P are powers of 1024, as in qemu-img, whether or not B or iB follows."""
    found = re.fullmatch(rf"([0-9]{{1,30}}(?:\.[0-9]{{1,30}})?) ?(?:([{_UNITS}])i?)?b?", text.strip().lower())
    if not found:
        raise CrushstoreError(f"{text!r} is not a size. Write it as 512M, 10G or 1.5T.")
    return math.ceil(Fraction(found[1]) * (1 << 10 * (_UNITS.index(found[2]) + 1 if found[2] else 0)))
