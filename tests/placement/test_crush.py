import hashlib
import math
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from crushstore.placement.crush import Crush, leaves_of, negative_log2
from crushstore.placement.layout import Layout
from tests.monitors.rig import make_osd, running

SEEDS = [seed << 20 for seed in range(4096)]


def crush_of(osds, copies=3, previous=None):
    return Crush(leaves_of(osds), copies, previous)


def test_golden_vectors():
    """If these change, every cluster's data is in the wrong place."""
    crush = crush_of([make_osd(o, f"h{o // 3}", 1000 + 500 * (o % 4), f"r{o // 9}", f"d{o // 2}") for o in range(24)])
    places = {0: (20, 2, 16), 1: (15, 23, 4), 67108864: (5, 19, 14), 2147483648: (22, 13, 3), 4294967295: (7, 15, 22)}
    assert {seed: crush.place(seed) for seed in places} == places
    digest = hashlib.sha256(repr([crush.place(seed) for seed in SEEDS]).encode()).hexdigest()
    assert digest[:32] == "d267d95e1db7d7ec86f649b3db8e7f5c"
    logarithms = {
        0: 274877906944,
        12345678901234567: 45291052494,
        9223372036854775808: 4294967296,
        18446744073709551615: 1,
    }
    assert {draw: negative_log2(draw) for draw in logarithms} == logarithms


def test_the_integer_logarithm_is_close_and_never_grows():
    chance = random.Random(1)
    draws = sorted(chance.getrandbits(chance.randint(20, 64)) | 1 for _ in range(5000))
    values = [negative_log2(draw) for draw in draws]
    assert values == sorted(values, reverse=True)
    assert all(abs(v / 2**32 + math.log2(d / 2**64)) < 1e-5 for d, v in zip(draws, values, strict=True))


def test_the_first_copy_follows_the_weights_and_osds_on_one_drive_share_its_weight():
    osds = [make_osd(0, weight=1000), make_osd(1, weight=3000)]
    osds += [make_osd(osd, "shared", 4000, drive="one") for osd in (2, 3)]
    crush = crush_of(osds, 1)
    held = Counter(crush.place(seed)[0] for seed in SEEDS)
    assert [held[osd] / len(SEEDS) for osd in range(4)] == pytest.approx([1 / 8, 3 / 8, 2 / 8, 2 / 8], abs=0.02)


@pytest.mark.parametrize("seed", range(30))
def test_each_copy_goes_where_there_are_fewest(seed):
    chance = random.Random(seed)
    osds = []
    for osd in range(chance.randint(1, 14)):
        host = chance.randrange(5)
        weight = chance.choice((1, 1000, 50_000))
        osds.append(make_osd(osd, f"h{host}", weight, f"r{host % (seed % 3 + 1)}", f"d{chance.randrange(2)}"))
    copies = chance.randint(1, 6)
    crush = crush_of(osds, copies)

    def crowding(osd, earlier):
        leaf = crush.leaves[osd]
        return [sum(crush.leaves[other][level] == leaf[level] for other in earlier) for level in range(3)]

    for placed in map(crush.place, SEEDS[:50]):
        assert len(set(placed)) == len(placed) == min(copies, len(osds))
        for index, osd in enumerate(placed):
            earlier = placed[:index]
            assert crowding(osd, earlier) == min(crowding(o, earlier) for o in crush.leaves if o not in earlier)


def test_two_hosts_hold_two_and_one():
    crush = crush_of([make_osd(osd, "big", 9000) for osd in range(5)] + [make_osd(5, "small", 10)])
    assert all(5 in crush.place(seed) for seed in SEEDS[:500])


def test_a_new_osd_takes_data_only_for_itself():
    osds = [make_osd(osd, f"h{osd % 5}") for osd in range(21)]
    before, after = crush_of(osds[:-1]), crush_of(osds)
    gained = Counter(osd for seed in SEEDS for osd in after.place(seed) if osd not in before.place(seed))
    assert list(gained) == [20]


def test_reusing_earlier_answers_changes_none():
    chance = random.Random(2)
    osds = [make_osd(osd, f"h{osd % 7}", rack=f"r{osd % 7 % 2}") for osd in range(60)]
    crush = crush_of(osds)
    for _ in range(25):
        assert [crush.place(seed) for seed in SEEDS[:300]] == list(map(crush_of(osds).place, SEEDS[:300]))
        osd = chance.choice(osds)
        changed = [
            replace(osd, inside=not osd.inside),
            replace(osd, weight=chance.choice((100, 9000))),
            replace(osd, rack="new"),
        ]
        osds[osd.id] = chance.choice(changed)
        crush = crush_of(osds, previous=crush)


def test_members_are_the_pin_else_crush_with_the_moves():
    base = replace(running(5).map, moves={})
    a, b, c = Layout(base).wanted(7)
    d, e = sorted(set(range(5)) - {a, b, c})
    moved = Layout(replace(base, moves={7: ((b, d),)}))
    assert (moved.members(7), moved.targets(7)) == ((a, d, c), ())
    down = base.osds | {c: replace(base.osds[c], up=False)}
    pinned = Layout(replace(moved.map, pinned={7: (e, a)}, osds=down), moved)
    assert (pinned.members(7), pinned.wanted(7), pinned.targets(7)) == ((e, a), (a, d, c), (d,))


def test_the_lower_half_of_a_split_pg_draws_the_same():
    base = running(6)
    split = Layout(replace(base.map, pg_bits=7))
    assert all(split.drawn(2 * pg) == base.drawn(pg) for pg in base.pgs)
