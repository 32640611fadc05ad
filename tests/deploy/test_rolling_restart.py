import os
import signal

from benchmarks.checked_load import CheckedLoad
from tests.cluster import eventually, is_alive


def test_everything_takes_new_code_under_load_and_no_request_fails(new_cluster, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path))
        cluster = new_cluster()
    before, release, ran = cluster.daemons(), tmp_path / "sitecustomize.py", tmp_path / "ran"
    with CheckedLoad(cluster.aws, "load", 4, 0.1, pause_seconds=0.02) as load:
        release.write_text("import os; os.write(2, b'half installed'); os._exit(3)")
        assert "old supervisor goes on: half installed" in cluster.fails("restart")
        assert cluster.daemons() == before
        release.write_text(f"import os; print(os.getpid(), file=open({str(ran)!r}, 'a'), flush=True)")
        cluster.run("restart")
        load.advance(10)
    assert load.faults == [] and load.read_everything() == []
    assert set(cluster.pids()) <= set(map(int, ran.read_text().split()))

    cluster.run("restart", "supervisor")
    inherited = cluster.daemons()
    os.kill(inherited["gateway.0"].pid, signal.SIGKILL)
    eventually(lambda: cluster.daemons()["gateway.0"].restarts == 1)
    assert load.read_everything() == []

    cluster.run("osd", "stop", 0)
    assert "nothing was restarted" in cluster.fails("restart", "osd.1", "--timeout", 0.2)
    assert cluster.pid("osd.1") == inherited["osd.1"].pid

    os.kill(cluster.folder.supervisor_pid(), signal.SIGTERM)
    eventually(lambda: not any(is_alive(daemon.pid) for daemon in inherited.values()))
    eventually(lambda: cluster.folder.supervisor_pid() is None)
    assert (cluster.folder.logs / "supervisor.log").read_text().endswith("stopped\n")
