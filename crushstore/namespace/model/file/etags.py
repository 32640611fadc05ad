"""The ETag of a file that was uploaded in parts."""

import re
from collections.abc import Sequence
from hashlib import md5

PART_ETAG = re.compile("[0-9a-f]{32}")


def multipart_etag(parts: Sequence[str]) -> str:
    return f"{md5(bytes.fromhex(''.join(parts)), usedforsecurity=False).hexdigest()}-{len(parts)}"
