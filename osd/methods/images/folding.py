"""Freeing the patches, and the parts of patches, that no view sees, and joining small ones.

A set of a segment's sectors is an integer, with a bit for each.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from crushstore.block.records import SECTOR_BYTES, SEGMENT_BYTES, Extent, SweepPlan, branch_of
from osd.methods.dispatch import StoredObject
from osd.methods.images.index import Index
from osd.methods.images.loss import loss_of
from osd.methods.images.patches import Patch, new_patch

_EVERY_SECTOR = (1 << SEGMENT_BYTES // SECTOR_BYTES) - 1
# Data is rewritten when that frees this share of it, or saves this many records.
_WASTE_SHARE = 8
SPARE_PATCHES = 48
_PATCH_COST_BYTES = 4096


def is_wasteful(stored_bytes: int, visible_bytes: int) -> bool:
    return (stored_bytes - visible_bytes) * _WASTE_SHARE > visible_bytes


def _sectors(start: int, end: int) -> int:
    return (1 << end // SECTOR_BYTES) - (1 << start // SECTOR_BYTES)


def _runs(sectors: int) -> Iterator[Extent]:
    while sectors:
        lowest = sectors & -sectors
        carried = sectors + lowest
        yield (lowest.bit_length() - 1) * SECTOR_BYTES, ((carried & -carried).bit_length() - 1) * SECTOR_BYTES
        sectors &= carried


def _cover(patches: Sequence[Patch]) -> int:
    sectors = 0
    for patch in patches:
        sectors |= _sectors(patch.start, patch.end)
    return sectors


def _fold(stripe: StoredObject, segment: int, patches: Sequence[Patch], exposed: int, beneath: int) -> tuple[int, int]:
    """Fold patches of which every view sees all or none, into the newest of their layers.

    Only `exposed` sectors are seen by anyone, and `beneath` has data in older layers. Returns the sectors that have
    data in these layers or older ones afterwards, and the work done, in bytes.
    """
    seen: dict[bytes, int] = {}
    data_sectors = 0
    for patch in reversed(patches):
        if visible := _sectors(patch.start, patch.end) & exposed:
            seen[patch.key] = visible
            exposed ^= visible
            data_sectors |= visible if patch.stored and not patch.lost else 0
    kept = {(one.start, one.end): one for one in patches if one.stored and one.key in seen and not one.lost}
    runs = list(_runs(data_sectors))
    written: list[Extent] = []
    stored_bytes = sum(patch.stored for patch in kept.values())
    if is_wasteful(stored_bytes, data_sectors.bit_count() * SECTOR_BYTES) or len(kept) - len(runs) >= SPARE_PATCHES:
        kept = {run: kept[run] for run in runs if run in kept and seen[kept[run].key] == _sectors(*run)}
        written = [run for run in runs if run not in kept]
    work = 0
    if written:
        index = Index(patches[-1].layer, list(patches))
        for sequence, (start, end) in enumerate(written, index.next_sequence):
            patch = new_patch(segment, patches[-1].layer, sequence, start, end, end - start)
            stripe.put(patch.key, memoryview(index.read(stripe, start, end)))
            work += end - start
    for patch in patches:
        if kept.get((patch.start, patch.end)) is patch or (patch.lost and patch.key in seen):
            beneath |= _sectors(patch.start, patch.end)
        elif patch.stored or not seen.get(patch.key, 0) & beneath:  # A hole stays while it hides something.
            stripe.delete(patch.key)
            work += _PATCH_COST_BYTES
    return beneath | data_sectors, work


def fold_private(stripe: StoredObject, segment: int, patches: Sequence[Patch], shared: int) -> None:
    """Fold those of a view's patches that lie above its shared layer."""
    beneath = _cover([patch for patch in patches if patch.layer <= shared and patch.stored])
    _fold(stripe, segment, [patch for patch in patches if patch.layer > shared], _EVERY_SECTOR, beneath)


class Sweep:
    """The layers of a segment form a tree, in which each view sees one layer and its ancestors."""

    def __init__(self, plan: SweepPlan) -> None:
        self._plan = plan
        self._heads = {branch_of(layer): layer for layer in plan.heads}
        self._forks = {branch_of(tip): base for view in plan.views for base, tip in pairwise(view)}

    def _knows(self, layer: int) -> bool:
        branch = branch_of(layer)
        return branch < self._plan.next_branch and layer <= self._heads.get(branch, layer)

    def _newest(self, layers: list[int], tip: int) -> int:
        """The newest of these layers that is `tip` or an ancestor of it, else 0."""
        while tip:
            at = bisect_right(layers, tip)
            if at and branch_of(layers[at - 1]) == branch_of(tip):
                return layers[at - 1]
            tip = self._forks.get(branch_of(tip), 0)
        return 0

    def run(self, stripe: StoredObject, segment: int, patches: list[Patch], budget_bytes: int) -> tuple[bool, int]:
        """Returns whether the segment is finished, and the work done, in bytes."""
        by_layer: dict[int, list[Patch]] = {}
        for patch in patches:
            if self._knows(patch.layer):
                by_layer.setdefault(patch.layer, []).append(patch)
        layers = list(by_layer)
        parents = {layer: self._newest(layers, layer - 1) for layer in layers}
        tips = {self._newest(layers, view[-1]) for view in self._plan.views}
        exposed = dict.fromkeys(tips, _EVERY_SECTOR)
        children: Counter[int] = Counter()
        for layer in reversed(layers):
            if layer in exposed:
                parent = parents[layer]
                exposed[parent] = exposed.get(parent, 0) | exposed[layer] & ~_cover(by_layer[layer])
                children[parent] += 1

        work = 0
        beneath = {0: _EVERY_SECTOR if (loss := loss_of(stripe)) and segment in loss.segments else 0}
        handed_up: dict[int, list[Patch]] = {}
        for layer in layers:
            if work >= budget_bytes:
                return False, work
            if layer not in exposed:
                work += _fold(stripe, segment, by_layer[layer], 0, 0)[1]
                continue
            parent = parents[layer]
            group = handed_up.pop(parent, []) + by_layer[layer]
            if layer not in tips and children[layer] == 1:  # Whoever sees it sees its child, so they fold as one.
                handed_up[layer], beneath[layer] = group, beneath[parent]
            else:
                beneath[layer], done = _fold(stripe, segment, group, exposed[layer], beneath[parent])
                work += done
        return True, work
