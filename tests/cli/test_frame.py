import subprocess
import sys

import pytest
from cyclopts import App

from crushstore.cli.main import build_app, main
from crushstore.cli.table import COMMANDS
from tests.cluster import Cluster

NAMES = [name for rows in COMMANDS.values() for name, _, _ in rows]


def help_of(capsys, *words):
    with pytest.raises(SystemExit) as exit:
        main([*words, "--help"])
    assert exit.value.code == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("name", NAMES)
def test_every_command_has_help_with_an_example(name, capsys):
    command: App = build_app(name)[name]
    subcommands = [word for word in command if not word.startswith("-")]
    for words in [[name, word] for word in subcommands] or [[name]]:
        assert f"crushstore {name}" in " ".join(help_of(capsys, *words).partition("\n")[2].split()), words


def test_the_list_of_commands_names_them_all(capsys):
    listing = help_of(capsys).split()
    assert [name for name in NAMES if name not in listing] == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["statsu"], "Did you mean status?"),
        (["ls", "--colour"], "--colour"),
        (["up", "--osds", "three"], "three"),
        (["ls"], "there is no cluster in"),
        (["down"], "there is no cluster in"),
        (["put", "only-one"], "a source and a target"),
    ],
)
def test_a_mistake_gets_one_message(tmp_path, arguments, expected):
    assert expected in Cluster(tmp_path / "nothing").fails(*arguments)
    assert not (tmp_path / "nothing").exists()


def test_the_folder_may_be_named_before_or_after_the_command(tmp_path):
    nowhere = Cluster(tmp_path / "default")
    assert "first" in nowhere.fails("--dir", tmp_path / "first", "ls")
    assert "last" in nowhere.fails("ls", "--dir", tmp_path / "last")


def test_ls_loads_nothing_slow(cluster):
    command = [sys.executable, "-X", "importtime", "-P", "-m", "crushstore", "ls"]
    trace = subprocess.run(command, env=cluster.base_env, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in trace.splitlines()}
    assert "crushstore" in loaded
    assert not loaded & {"rich", "fsspec", "cryptography", "apsw", "httpx", "uvicorn", "osd", "monitors", "deploy"}
