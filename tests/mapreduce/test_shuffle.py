import random

import pytest

from crushstore.mapreduce import JobError
from crushstore.mapreduce.running import lines, shuffle


@pytest.mark.parametrize("seed", range(30))
def test_any_bytes_come_out_sorted_by_key_and_none_is_lost(seed, monkeypatch):
    chance = random.Random(seed)
    for name in ("FRAME_RECORDS", "FRAME_BYTES", "COUNT_BYTES", "BLOCK_BYTES", "FEW_REPEATS_BYTES"):
        monkeypatch.setattr(shuffle, name, chance.randint(1, 30))
    given = [bytes(chance.choices(b"\0\1\2\x08\t\t\x0b a1\xff", k=chance.randrange(4))) for _ in range(600)]
    blocks = [b"\n".join(given[start : start + 50]) + b"\n" for start in range(0, 600, 50)]
    runs = [shuffle.partition(records, 3) for records in shuffle.sort(blocks, buffer_bytes=4000)]
    assert len(runs) > 3
    parts = []
    for number in range(3):
        merged = shuffle.merge(shuffle._frames(run[number]) for run in runs)
        parts.append(b"".join(shuffle.as_lines(merged)).split(b"\n")[:-1])
        assert parts[-1] == sorted(parts[-1], key=lambda line: line.partition(b"\t")[0])
    assert sorted(line for part in parts for line in part) == sorted(given)
    keys = [{line.partition(b"\t")[0] for line in part} for part in parts]
    assert sum(map(len, keys)) == len(set().union(*keys))


def test_a_line_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(JobError, match="big has a line longer than the limit of 1 MiB"):
        list(lines.whole_lines(iter(lambda: bytes(1000), None), "big"))
