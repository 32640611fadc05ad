from unittest import mock

from osd.daemon import Daemon
from osd.store.files import Files
from tests.simulator.simulation import simulate


def test_a_removed_file_is_counted_once_although_a_tick_falls_within_its_commit():
    durable, removed, gone = Daemon._durable, Files.removed, []

    def durable_after_a_tick(daemon, actions):
        daemon._housekeep()
        durable(daemon, actions)

    def removed_and_noted(files, trash):
        gone.extend((files, number) for number, _ in trash)
        removed(files, trash)

    with (
        mock.patch.object(Daemon, "_durable", durable_after_a_tick),
        mock.patch.object(Files, "removed", removed_and_noted),
    ):
        for seed in range(4):
            simulate(seed, "records", faults=("crash",), tuning={"dense_bytes": 4, "file_bytes": 8})
    assert len(gone) == len(set(gone)) > 0
