"""Who may do what: owners, bucket policies, ACLs and the public access block, for every front end."""

from crushstore.access.decision import (
    AccessDeniedError,
    Caller,
    allows,
    check,
    check_may_make_buckets,
    owner_of,
    owner_of_new,
    refuse_if_blocked,
)
from crushstore.access.folders import may_move_whole

__all__ = [
    "AccessDeniedError",
    "Caller",
    "allows",
    "check",
    "check_may_make_buckets",
    "may_move_whole",
    "owner_of",
    "owner_of_new",
    "refuse_if_blocked",
]
