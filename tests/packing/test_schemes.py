import pytest
from msgspec.structs import replace

from crushstore.errors import CrushstoreError
from crushstore.packing.schemes import Coding, Scheme, Tolerance, parse_coding, tolerance
from crushstore.placement.cluster_map import Address, ClusterMap, Osd, Settings
from osd.packing.targets import MOVING, PACKING, RECODING, Group, Targets

SEEDS = range(0, 1 << 32, 1 << 26)


def layout(hosts, drives, racks=1, weights=(1000,), **settings):
    places = [(host, drive) for host in range(hosts) for drive in range(drives)]
    osds = {
        n: Osd(n, Address(f"h{host}", ""), "", f"d{drive}", weights[n % len(weights)], f"r{host % racks}", up=True)
        for n, (host, drive) in enumerate(places)
    }
    return ClusterMap("c", 1, 6, [], osds, Settings(**{"coding": "auto"} | settings))


def changed(cluster_map, *ids, **changes):
    return replace(cluster_map, osds=cluster_map.osds | {n: replace(cluster_map.osds[n], **changes) for n in ids})


def packed(cluster_map, seed):
    target = Targets(cluster_map).verdict(Group("raw", seed)).target
    assert target.urgency == PACKING
    return Group("coded", seed, target.data, target.osds)


@pytest.mark.parametrize(
    ("hosts", "drives", "racks", "expected"),
    [
        (1, 3, 1, None),
        (1, 4, 1, None),
        (1, 5, 1, "2+2"),
        (1, 8, 1, "5+2"),
        (1, 12, 1, "8+2"),
        (2, 8, 1, "2+2"),
        (3, 8, 1, None),
        (4, 8, 1, None),
        (8, 1, 1, "5+2"),
        (8, 4, 1, "5+2"),
        (12, 2, 1, "8+2"),
        (12, 1, 3, None),
        (12, 1, 6, "3+2"),
    ],
)
def test_auto_survives_all_that_copies_do(hosts, drives, racks, expected):
    cluster_map = layout(hosts, drives, racks)
    scheme = Coding(cluster_map).scheme
    assert (scheme and str(scheme)) == expected
    of_copies = Tolerance(2, 2, min(hosts, 3) - 1, min(racks, 3) - 1)
    for group in [packed(cluster_map, seed) for seed in SEEDS] if scheme else ():
        assert tolerance([cluster_map.osds[osd] for osd in group.osds], group.data).covers(of_copies)


def test_auto_does_not_fill_small_drives_first():
    assert Coding(layout(1, 10, weights=(10_000, 1000))).scheme == Scheme(3, 2)


def test_a_scheme_wider_than_the_hosts_spreads_evenly_and_says_what_it_risks():
    cluster_map = layout(3, 3, coding="4+2")
    for seed in SEEDS:
        assert sorted(osd // 3 for osd in packed(cluster_map, seed).osds) == [0, 0, 1, 1, 2, 2]
    assert Coding(cluster_map).describe(Scheme(4, 2)) == (
        "It survives losing any 2 drives or any one host. "
        "That is less than copies, which survive any 2 drives or any 2 hosts."
    )


@pytest.mark.parametrize("text", ["", "4", "4+0", "1+2", "17+2", "4+8", "4+2+1", "04+2", "-4+2", "\u0664+2", "4+2\n"])
def test_a_bad_scheme_is_refused(text):
    with pytest.raises(CrushstoreError, match="auto, off or K"):
        parse_coding(text)


def test_a_dead_osd_is_healed_onto_the_spare_and_only_a_drained_one_narrows_the_scheme():
    cluster_map = layout(1, 8)
    group = packed(cluster_map, 0)
    dead, (spare,) = group.osds[3], set(range(8)) - set(group.osds)
    assert Targets(changed(cluster_map, dead, up=False)).verdict(group)[:2] == ("degraded", None)
    out = Targets(changed(cluster_map, dead, up=False, inside=False))
    assert out.verdict(group).target == (1, 5, (*group.osds[:3], spare, *group.osds[4:]))
    assert out.verdict(group._replace(osds=out.verdict(group).target.osds)).state == "settled"
    target = Targets(changed(cluster_map, dead, inside=False, drained=True)).verdict(group).target
    assert (target.urgency, target.data, dead in target.osds) == (RECODING, 4, False)


def test_the_chunks_nearest_to_loss_are_the_most_urgent():
    cluster_map = layout(1, 14)
    targets = Targets(changed(cluster_map, 0, 1, up=False, inside=False))
    for group in [packed(cluster_map, seed) for seed in SEEDS]:
        gone, target = len({0, 1} & set(group.osds)), targets.verdict(group).target
        assert (target and target.urgency) == (2 - gone if gone else None)


def test_a_new_osd_takes_one_fragment_of_a_chunk_and_none_while_it_is_full():
    before, after = layout(1, 13), layout(1, 14)
    groups = [packed(before, seed) for seed in SEEDS]
    moves = [(group, target) for group in groups if (target := Targets(after).verdict(group).target)]
    assert 0.5 < len(moves) / len(groups) < 0.9
    assert all(target.urgency == MOVING and set(target.osds) - set(group.osds) == {13} for group, target in moves)
    assert not any(Targets(changed(after, 13, fullness="no_backfill")).verdict(group).target for group in groups)


def test_copies_wait_while_too_few_hosts_are_up_for_the_scheme():
    cluster_map = changed(layout(6, 2), 0, 1, 2, 3, up=False)
    assert {Targets(cluster_map).verdict(Group("raw", seed))[:2] for seed in SEEDS} == {("waiting", None)}
