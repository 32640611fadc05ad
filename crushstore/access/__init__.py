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

__all__ = [
    "AccessDeniedError",
    "Caller",
    "allows",
    "check",
    "check_may_make_buckets",
    "owner_of",
    "owner_of_new",
    "refuse_if_blocked",
]
