"""GETFILECHECKSUM: what HDFS gives with its default settings, so that DistCp can compare a copy with its source."""

import asyncio
import struct
from hashlib import md5

from crushstore.access.needs import to_read
from gateway.http import Response
from gateway.webhdfs.call import Call
from gateway.webhdfs.replies import as_json
from gateway.webhdfs.status import BLOCK_BYTES, CHECKSUM_BYTES
from gateway.webhdfs.transfer import existing

_STEP_BYTES = 1 << 20


def _crcs(data: bytes) -> bytes:
    from awscrt.checksums import crc32c  # It would add a tenth to the gateway's start.

    crcs = [crc32c(data[at : at + CHECKSUM_BYTES]) for at in range(0, len(data), CHECKSUM_BYTES)]
    return struct.pack(f">{len(crcs)}I", *crcs)


async def get_file_checksum(call: Call) -> Response:
    reader = await existing(call, call.bucket.open)
    await call.require(to_read(call.key, reader.head))
    size, digests = reader.head.size, b""
    for block in range(0, size, BLOCK_BYTES):
        digest = md5()
        for start in range(block, min(size, block + BLOCK_BYTES), _STEP_BYTES):
            digest.update(await asyncio.to_thread(_crcs, await reader.read(start, start + _STEP_BYTES)))
        digests += digest.digest()
    # Hadoop digests its whole buffer, which begins at 32 bytes and doubles.
    padded = digests.ljust(max(32, 1 << (len(digests) - 1).bit_length()), b"\0")
    crc_bytes, crcs = CHECKSUM_BYTES if size else 0, BLOCK_BYTES // CHECKSUM_BYTES if size > BLOCK_BYTES else 0
    value = struct.pack(">IQ", crc_bytes, crcs) + md5(padded).digest()
    algorithm = f"MD5-of-{crcs}MD5-of-{crc_bytes}{'CRC32C' if size else 'CRC32'}"
    return as_json({"FileChecksum": {"algorithm": algorithm, "bytes": value.hex(), "length": len(value)}})
