"""The arithmetic of advisory locks. Pure."""

from collections.abc import Iterable

from msgspec.structs import replace

from crushstore.namespace.model.records import Lock


def _same_locker(one: Lock, other: Lock) -> bool:
    return (one.session, one.owner, one.kind) == (other.session, other.owner, other.kind)


def blocking_lock(locks: Iterable[Lock], wanted: Lock) -> Lock | None:
    for lock in locks:
        overlap = lock.kind == wanted.kind and lock.start < wanted.end and wanted.start < lock.end
        if overlap and (lock.exclusive or wanted.exclusive) and not _same_locker(lock, wanted):
            return lock
    return None


def with_lock(locks: Iterable[Lock], wanted: Lock, *, release: bool) -> tuple[Lock, ...]:
    """As in POSIX, a new lock replaces whatever its owner had in that range, and joins its like on either side."""
    result = []
    joined = wanted
    for lock in locks:
        if not _same_locker(lock, wanted) or lock.end < wanted.start or wanted.end < lock.start:
            result.append(lock)
        elif not release and lock.exclusive == wanted.exclusive:
            joined = replace(joined, start=min(lock.start, joined.start), end=max(lock.end, joined.end))
        else:
            if lock.start < wanted.start:
                result.append(replace(lock, end=wanted.start))
            if wanted.end < lock.end:
                result.append(replace(lock, start=wanted.end))
    return tuple(result) if release else (*result, joined)
