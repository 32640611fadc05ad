"""The difference between two epochs of the map. Pure."""

from typing import Any, get_origin

import msgspec
from msgspec.structs import replace

from crushstore.placement.cluster_map import ClusterMap

TABLES = [field.name for field in msgspec.structs.fields(ClusterMap) if get_origin(field.type) is dict]
# Too large to repeat, and too rarely changed to take apart.
_BULKY: dict[str, Any] = {"barred": (), "keyring": None}


class Difference(msgspec.Struct, array_like=True):
    rest: ClusterMap  # The later map, with no terms, and only the changed entries of each table.
    terms: dict[int, list[int]]  # The PGs that have each new term.
    gone: dict[str, list[int | str]]  # The keys that left each table.
    same: list[str]  # The bulky fields that `rest` leaves out.


def difference(old: ClusterMap, new: ClusterMap) -> Difference:
    """Both have the same number of PGs."""
    fields: dict[str, Any] = {name: empty for name, empty in _BULKY.items() if getattr(old, name) == getattr(new, name)}
    same, gone = list(fields), {}
    for name in TABLES:
        before, after = getattr(old, name), getattr(new, name)
        fields[name] = {} if before is after else {key: now for key, now in after.items() if before.get(key) != now}
        if left := [key for key in before if key not in after]:
            gone[name] = left
    terms: dict[int, list[int]] = {}
    for pg, (was, term) in enumerate(zip(old.terms, new.terms, strict=True)):
        if term != was:
            terms.setdefault(term, []).append(pg)
    return Difference(replace(new, terms=[], **fields), terms, gone, same)


def applied(old: ClusterMap, change: Difference) -> ClusterMap:
    fields = {name: getattr(old, name) for name in _BULKY if name in change.same}
    for name in TABLES:
        changed, gone = getattr(change.rest, name), change.gone.get(name, ())
        table = fields[name] = getattr(old, name) | changed if changed or gone else getattr(old, name)
        for key in gone:
            del table[key]
    terms = list(old.terms)
    for term, pgs in change.terms.items():
        for pg in pgs:
            terms[pg] = term
    return replace(change.rest, terms=terms, **fields)
