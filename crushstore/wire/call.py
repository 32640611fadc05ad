"""A call: the typed arguments of a method that runs on an OSD or a monitor."""

from typing import ClassVar, Literal

import msgspec

MAX_KEY_BYTES = 8 << 10
MAX_VALUE_BYTES = 8 << 20
MAX_CALL_BYTES = 32 << 20
# No write is retried for longer, so OSDs need not remember its outcome for much longer.
MAX_WRITE_SECONDS = 120
# A value above this is a file of its own, and a smaller one lives in the OSD's database.
MAX_DATABASE_VALUE_BYTES = 128 << 10
# A value up to this sits beside its key, so scanning such values costs no more than scanning keys.
MAX_DENSE_VALUE_BYTES = 640
# In place of an object's name, for a call to the OSD itself.
DIRECT = "@"


class Call[Result](msgspec.Struct, array_like=True):
    """Subclass as `class PutHead(Call[Head])`. The class's name names the method, so it is unique in the product.

    Fields travel by position: a new one goes last and has a default. A `memoryview` field is not copied on arrival.
    """

    # "read": changes nothing. "write": refused when the cluster is full. "free": a write that is always allowed.
    effect: ClassVar[Literal["read", "write", "free"]] = "read"
    # Running it twice, however late, is harmless, so its result is not kept.
    idempotent: ClassVar[bool] = False
    # It reads a record that never changes, so any copy that has the record may answer.
    any_copy: ClassVar[bool] = False
    # Only the cluster's own work makes it, so it is no reason for that work to slow down.
    background: ClassVar[bool] = False
