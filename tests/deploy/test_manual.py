"""The examples that open the manual's pages, run as they are written but for their addresses."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.cluster import eventually, needs
from tests.feed.receiver import receiving

DOCS = Path(__file__).parents[2] / "docs"
OS_RELEASE = Path("/etc/os-release").read_text()


def examples(page, after=""):
    text = (DOCS / page).read_text()
    return re.findall(r"```sh\n(.*?)```", text[text.index(after) :], re.DOTALL)


def run(script, env, **options):
    done = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def site(new_module_cluster):
    return new_module_cluster("--host", "127.0.0.1", "--listen", "0.0.0.0")


def aimed_at(script, cluster):
    script = re.sub(r"https://\w+\.example\.org:9000", cluster.endpoint, script)
    return re.sub(r"--ca \S+", f"--ca {cluster.aws['AWS_CA_BUNDLE']}", script)


def test_undo(site):
    printed = run(examples("undo.md")[0], site.base_env)
    assert re.search(r"admin .* delete .* draft\n", printed) and re.search(r"^M .* draft$", printed, re.MULTILINE)
    assert printed.endswith(OS_RELEASE)


def test_a_team(site, tmp_path):
    needs("fusermount3", devices=["/dev/fuse"])
    on_the_host, on_her_machine, narrow_key = examples("team.md")
    printed = run(on_the_host, site.base_env)
    assert re.search(r"lab/results/ +students +group +write", printed)
    keys = dict(zip(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), re.findall(r" key: +(\S+)", printed), strict=True))
    hers = site.base_env | keys | {"HOME": str(tmp_path), "CRUSHSTORE_DIR": str(tmp_path / "login")}
    assert OS_RELEASE in run(aimed_at(on_her_machine, site), hers)
    assert site.json("stat", "lab/results/os-release")["owner"] == "ana"
    run(narrow_key, site.base_env)
    assert [(key["name"], key["read_only"]) for key in site.json("key", "list")] == [("ana", True)]


def test_the_log_and_notifications(site):
    log, notifications = examples("changes.md")
    assert re.findall(r" (put|rename|delete) ", run(log, site.base_env)) == ["put", "rename", "delete"]
    with receiving() as receiver:
        run(re.sub(r"https://\S+", receiver.url, notifications), site.env)
        for key in "notes.txt", "rows.csv":
            site.run("put", "/etc/os-release", f"survey/{key}")
        eventually(receiver.told)
        assert receiver.told() == [("ObjectCreated:Put", "rows.csv")]


def test_a_mirror_and_the_loss_of_the_whole_site(site, new_cluster):
    def at(cluster, script):
        script = aimed_at(script, site).replace(f"{site.endpoint}/lab", f"{site.endpoint}/off-site")
        keys = {"AWS_ACCESS_KEY_ID": site.access_key, "AWS_SECRET_ACCESS_KEY": site.secret_key}
        return run(script.replace("crushstore up", f"crushstore up --port {cluster.port}"), cluster.base_env | keys)

    lost, new = new_cluster(), new_cluster(start=False)
    assert "/off-site" in at(lost, examples("mirrors.md")[0])
    lost.kill()
    at(new, examples("operations.md", "## The whole site is lost")[0])
    assert new.run("cat", "lab/os-release").stdout == OS_RELEASE
    at(new, "crushstore mv lab/os-release lab/later && crushstore mirror wait lab --timeout 30")
    assert [row["Key"] for row in site.s3().list_objects_v2(Bucket="off-site")["Contents"]] == ["later"]
