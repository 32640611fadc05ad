import os
import socket
import subprocess

from tests.cluster import needs


def test_the_units_pass_systemds_own_check_and_the_host_reports_ready(new_cluster, tmp_path):
    needs("systemd-analyze")
    cluster = new_cluster(start=False, directory=tmp_path / '100% "odd" $HOME')
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        name = f"crushstore-test-{os.getpid()}"
        manager.bind(f"\0{name}")
        manager.settimeout(60)
        env = cluster.base_env | {"NOTIFY_SOCKET": f"@{name}"}
        cluster.run("up", "--detach", "--data", tmp_path / "a drive", "--no-gateway", env=env)
        assert manager.recv(100) == b"READY=1"

    cluster.run("systemd", "--output", tmp_path / "units", "--mount", f"photos:{tmp_path}/my photos")
    units = sorted((tmp_path / "units").iterdir())
    assert [unit.name for unit in units] == ["crushstore-mount-photos.service", "crushstore.service"]
    checked = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert checked.returncode == 0
    assert "crushstore" not in checked.stdout + checked.stderr
    assert f'"--dir" "{tmp_path}/100%% \\"odd\\" $HOME"' in units[1].read_text()
    assert f'$HOME" "{tmp_path}/a drive"\n' in units[1].read_text().partition("RequiresMountsFor=")[2]
    assert "\nOOMPolicy=continue\n" in units[1].read_text()
    assert "BUCKET:FOLDER" in cluster.fails("systemd", "--output", tmp_path / "units", "--mount", "photos")
