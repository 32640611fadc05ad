"""Parity, and rebuilding from it. Each byte is coded with those at the same offset, so any range can be rebuilt."""

import struct
import zlib
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from crushstore.packing.frames import Buffer
from crushstore.packing.schemes import Scheme

# liberasurecode puts a header before each fragment. It is not stored, since a range needs one with its own size.
_HEADER_BYTES = 80
_SIZES = struct.Struct("<IIIQ")  # The index, the fragment's size, its backend's extra bytes, and the data's size.
_SUMMED_BYTES = 59
_SUM_AT = 67


@cache
def _driver(scheme: Scheme) -> tuple[Any, bytes]:
    from pyeclib.ec_iface import ECDriver  # It takes 30 ms, and a healthy read needs none of it.

    driver = ECDriver(k=scheme.data, m=scheme.parity, ec_type="isa_l_rs_cauchy")
    return driver, driver.encode(bytes(scheme.data))[0][:_HEADER_BYTES]


def encode(scheme: Scheme, packed: Buffer) -> list[memoryview]:
    return [memoryview(fragment)[_HEADER_BYTES:] for fragment in _driver(scheme)[0].encode(bytes(packed))]


def _headed(scheme: Scheme, index: int, payload: Buffer) -> bytes:
    header = bytearray(_driver(scheme)[1])
    _SIZES.pack_into(header, 0, index, len(payload), 0, len(payload) * scheme.data)
    struct.pack_into("<I", header, _SUM_AT, zlib.crc32(header[:_SUMMED_BYTES]))
    return b"".join([header, payload])


def rebuild(scheme: Scheme, known: Mapping[int, Buffer], wanted: Collection[int]) -> dict[int, Buffer]:
    """From one range of `scheme.data` fragments, by index, return that range of others."""
    found = {index: known[index] for index in wanted if index in known}
    if missing := sorted(index for index in wanted if index not in known):
        headed = [_headed(scheme, index, payload) for index, payload in known.items()]
        for index, fragment in zip(missing, _driver(scheme)[0].reconstruct(headed, list(missing)), strict=True):
            found[index] = memoryview(fragment)[_HEADER_BYTES:]
    return found
