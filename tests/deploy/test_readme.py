import re
import subprocess
from pathlib import Path

from tests.cluster import CRUSHSTORE, needs

ROOT = Path(__file__).parents[2]


def test_the_readmes_first_lines_work_as_pasted(new_cluster, tmp_path):
    needs("curl", "fusermount3", devices=["/dev/fuse"])
    cluster = new_cluster(start=False, directory=tmp_path / "crushstore")
    lines = re.search(r"```sh\n(.*?)^\./run down", (ROOT / "README.md").read_text(), re.DOTALL | re.MULTILINE)[1]
    lines = lines.replace("./run up", f"./run up --port {cluster.port}").replace(":9000", f":{cluster.port}")
    env = cluster.base_env | {"HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path)}
    script = lines.replace("./run", " ".join(CRUSHSTORE))
    done = subprocess.run(["bash", "-ec", script], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (ROOT / "README.md").read_text() in done.stdout
    assert re.fullmatch(r" *\d+ [a-z]+", done.stdout.splitlines()[-10])
    assert "stored in itself" in cluster.fails("osd", "add", "--data", tmp_path / "demo" / "osd")
