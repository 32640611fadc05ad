"""Ordinary programs, unchanged."""

import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.cluster import needs

GIT = "git -c user.name=Test -c user.email=test@example.com -c safe.directory='*'"
DESCRIBE = r"find . -mindepth 1 \( -type d -printf '%p %m %T@\n' -o -printf '%p %y %m %s %n %T@ %l\n' \) | sort"


@pytest.fixture
def tree(tmp_path):
    rng = random.Random(0)
    for number in range(60):
        path = tmp_path / "tree" / f"d{number % 5}" / f"é {number % 2}" / f"file{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(rng.randbytes(rng.choice([0, 100, 10_000, 200_000])))
        path.chmod(rng.choice([0o644, 0o755, 0o400]))
    os.symlink("d0", tmp_path / "tree/link")
    os.link(path, tmp_path / "tree/hard")
    return tmp_path / "tree"


def test_git(pair, here, there, tree):
    needs("git")
    script = f"""
        (cd "$TREE"; {GIT} init -q; {GIT} add .; {GIT} commit -qm first)
        {GIT} clone -q "$TREE" "$HERE/clone"; cd "$HERE/clone"
        echo more > new; {GIT} add new; {GIT} mv d1 moved; {GIT} commit -qm second
        {GIT} gc -q --prune=now
        cd "$THERE/clone"; {GIT} fsck --strict; {GIT} status --porcelain; {GIT} log --format=%s
    """
    assert pair[0].sh(script, TREE=tree, HERE=here, THERE=there) == "second\nfirst\n"


def test_a_second_rsync_has_nothing_to_do(mount, tree):
    needs("rsync")
    mount.sh('rsync -aH "$TREE/" copy', TREE=tree)
    mount.remount()
    assert mount.sh('rsync -aHi "$TREE/" copy; rsync -aHic "$TREE/" copy', TREE=tree) == ""


@pytest.mark.parametrize("command", ['tar -C "$TREE" --format=posix -c . | tar -xp', 'cp -a "$TREE/." .'])
def test_copies_keep_modes_times_and_links(pair, here, there, tree, command):
    sh = pair[0].sh
    sh(f"cd {here}; {command}", TREE=tree)
    assert sh(f"cd {there}; {DESCRIBE}") == sh(f"cd {tree}; {DESCRIBE}")
    sh(f"diff -r {tree} {there}")


def test_a_virtual_environment(here):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", here / "venv"], check=True)
    [packages] = (here / "venv/lib").glob("*/site-packages")
    (packages / "greeting.py").write_text("print('hello')")
    for _ in range(2):
        assert subprocess.check_output([here / "venv/bin/python", "-c", "import greeting"]) == b"hello\n"


def test_sqlite_in_wal_mode_from_two_processes(here, there):
    writer = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1], timeout=120, isolation_level=None)
for number in range(40):
    database.execute("insert into rows values (randomblob(3000))")
"""
    with closing(sqlite3.connect(here / "db", isolation_level=None)) as database:
        assert database.execute("pragma journal_mode=wal").fetchone() == ("wal",)
        database.execute("create table rows (value)")
        writers = [subprocess.Popen([sys.executable, "-c", writer, here / "db"]) for _ in range(2)]
        assert [process.wait() for process in writers] == [0, 0]
        assert database.execute("select count(*) from rows").fetchone() == (80,)
    with closing(sqlite3.connect(there / "db")) as database:
        assert database.execute("pragma integrity_check").fetchone() == ("ok",)
        assert database.execute("select count(*) from rows").fetchone() == (80,)


@pytest.mark.parametrize(
    "job",
    [
        "--size=12m --rw=randwrite --bsrange=512-128k --fsync=50",
        "--size=2m --rw=randwrite --bs=4k --direct=1",
        "--size=1m --rw=randwrite --bs=4k --ioengine=mmap",
        "--size=24m --rw=write --bs=1m",
    ],
)
def test_fio_verifies_through_another_mount(pair, here, there, job):
    needs("fio")
    fio = f"fio --name=job --verify=crc32c --verify_fatal=1 --verify_state_save=0 {job}"
    pair[0].sh(f"{fio} --directory={here}; {fio} --directory={there} --verify_only")
