import os
import pty
import random
import subprocess
from contextlib import suppress

from tests.cluster import needs
from tests.trees import describe, make_tree

LARGE = random.Random(1).randbytes(9 << 20)
FILES = {
    "a.txt": b"alpha\r\n",
    "empty": b"",
    "large.bin": LARGE,
    "sub/deep/é +%?[x].json": b"{}",
    "sub/line\nbreak": b"\xff\x00",
    "sub/-dash": b"-",
    "hollow/": None,
}


def keys(cluster, bucket):
    return [entry["Key"] for entry in cluster.s3().list_objects_v2(Bucket=bucket).get("Contents", [])]


def fill(cluster, bucket, *names):
    s3 = cluster.s3()
    for name in names:
        s3.put_object(Bucket=bucket, Key=name, Body=b"" if name.endswith("/") else name.encode())


def test_a_folder_survives_put_cp_mv_and_get(cluster, bucket, tmp_path):
    source, other = make_tree(tmp_path / "source", FILES), cluster.new_bucket()
    assert cluster.json("put", "-r", source, f"crush://{bucket}/one")["bytes"] == len(LARGE) + 12
    cluster.run("cp", "-r", f"{bucket}/one", f"s3://{bucket}/two")
    cluster.run("mv", f"{bucket}/two", f"{bucket}/three")
    cluster.run("mv", f"{bucket}/three", other)
    cluster.run("get", "-r", f"{other}/three", tmp_path / "back")
    assert describe(tmp_path / "back") == describe(source)
    assert keys(cluster, bucket) == sorted(f"one/{name}" for name in FILES)


def test_s3_and_the_commands_see_the_same_files(cluster, bucket, tmp_path):
    s3 = cluster.s3()
    cluster.run("put", make_tree(tmp_path, {"page.html": b"<p>"}) / "page.html", bucket)
    fetched = s3.get_object(Bucket=bucket, Key="page.html")
    assert (fetched["Body"].read(), fetched["ContentType"]) == (b"<p>", "text/html")
    etag = s3.put_object(Bucket=bucket, Key="x/y z", Body=LARGE, ContentType="image/png", Metadata={"k": "v"})["ETag"]
    assert cluster.run("cat", f"{bucket}/x/y z", text=False).stdout == LARGE
    facts = cluster.json("stat", f"{bucket}/x/y z")
    assert (facts["size"], f'"{facts["etag"]}"', facts["content_type"]) == (len(LARGE), etag, "image/png")
    assert facts["metadata"] == {"k": "v"}


def test_sources_land_as_they_do_with_cp(cluster, bucket, tmp_path):
    make_tree(tmp_path, {"d/f": b"f", "g": b"g"})
    cluster.run("put", "-r", "d", "g", bucket, cwd=tmp_path)
    cluster.run("put", "g", f"{bucket}/d", cwd=tmp_path)
    cluster.run("put", "g", f"{bucket}/new/", cwd=tmp_path)
    cluster.run("put", "-r", "d/.", f"{bucket}/new", cwd=tmp_path)
    assert keys(cluster, bucket) == ["d/f", "d/g", "g", "new/f", "new/g"]
    (tmp_path / "out").mkdir()
    cluster.run("get", "-r", f"{bucket}/d", f"{bucket}/g", tmp_path / "out")
    assert sorted(describe(tmp_path / "out")) == ["d", "d/f", "d/g", "g"]
    assert "add -r" in cluster.fails("put", "d", bucket, cwd=tmp_path)
    assert "add -r" in cluster.fails("get", f"{bucket}/d", tmp_path / "x")
    assert "into itself" in cluster.fails("cp", "-r", f"{bucket}/d", f"{bucket}/d/e")


def test_nothing_is_overwritten_without_force(cluster, bucket, tmp_path):
    fill(cluster, bucket, "old", "other")
    mine = make_tree(tmp_path, {"mine": b"mine"}) / "mine"
    mine.chmod(0o600)
    for verb, source, target in [
        ("put", mine, f"{bucket}/old"),
        ("cp", f"{bucket}/other", f"{bucket}/old"),
        ("mv", f"{bucket}/other", f"{bucket}/old"),
        ("get", f"{bucket}/old", mine),
    ]:
        assert "already exists" in cluster.fails(verb, source, target)
    assert (cluster.run("cat", f"{bucket}/o*").stdout, mine.read_bytes()) == ("oldother", b"mine")
    cluster.run("mv", "-f", f"{bucket}/other", f"{bucket}/old")
    cluster.run("get", "-f", f"{bucket}/old", mine)
    assert (mine.read_bytes(), mine.stat().st_mode & 0o777) == (b"other", 0o600)


def test_pipes_work_both_ways(cluster, bucket):
    cluster.run("put", "-", f"{bucket}/piped", input=LARGE, text=False)
    assert cluster.run("get", f"{bucket}/piped", "-", text=False).stdout == LARGE
    with cluster.popen("cat", f"{bucket}/piped", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as cat:
        assert cat.stdout.read(10) == LARGE[:10]
        cat.stdout.close()
        assert cat.stderr.read() == b""


def test_get_never_writes_outside_its_target(cluster, bucket, tmp_path):
    outside = make_tree(tmp_path / "outside", {"victim": b"safe"})
    target = make_tree(tmp_path / "a" / "target", {"kept": b""})
    (target / "folder-link").symlink_to(outside)
    (target / "file-link").symlink_to(outside / "victim")
    links = tmp_path / "links"
    links.mkdir()
    (links / "arrives").symlink_to(outside)
    cluster.run("sync", links, f"crush://{bucket}/target")
    hostile = ["../up", "../../up", f"{outside}/absolute", "x/../../up", "folder-link/victim", "arrives/victim"]
    fill(cluster, bucket, *(f"target/{key}" for key in [*hostile, "file-link", "fine"]))
    before = describe(tmp_path)
    message = cluster.fails("get", "-r", "-f", f"{bucket}/target", target.parent)
    assert "6 files failed" in message
    changed = {name for name, _ in describe(tmp_path).items() - before.items()}
    assert changed and all(name.startswith("a/target/") for name in changed)
    assert (target / "fine").read_bytes() == b"target/fine"


def test_put_reports_what_it_cannot_read_and_stores_the_rest(cluster, bucket, tmp_path):
    source = make_tree(tmp_path / "source", {"good": b"good"})
    (source / "dangling").symlink_to("nowhere")
    (source / "loop").symlink_to(".")
    (source / "linked").symlink_to("good")
    os.mkfifo(source / "pipe")
    (source / os.fsdecode(b"latin-\xe9")).write_bytes(b"x")
    message = cluster.fails("put", "-r", source, f"{bucket}/in")
    assert all(word in message for word in ("dangling", "loop", "pipe"))
    assert keys(cluster, bucket) == ["in/good", "in/latin-\uefe9", "in/linked"]


def test_ls_and_du(cluster, bucket):
    fill(cluster, bucket, "a", "d/", "d/x", "d/e/y", "trick\x1b[2J")
    assert bucket in [entry["path"] for entry in cluster.json("ls")]
    assert [(entry["path"].partition("/")[2], entry["type"]) for entry in cluster.json("ls", f"{bucket}/d")] == [
        ("d/e/", "folder"),
        ("d/x", "file"),
    ]
    assert len(cluster.json("ls", "-r", bucket)) == 5
    assert "trick\\x1b[2J" in cluster.run("ls", bucket).stdout
    assert cluster.json("du", f"{bucket}/d") == [{"path": f"{bucket}/d", "files": 2, "bytes": 8}]


def test_rm_removes_only_what_it_is_told_to(cluster, bucket):
    fill(cluster, bucket, "d/x", "d/e/y", "dd", "both", "both/inner")
    cluster.run("mkdir", f"{bucket}/hollow")
    assert "add -r" in cluster.fails("rm", f"{bucket}/d")
    assert "add -r" in cluster.fails("rm", bucket)
    assert "both a file and a folder" in cluster.fails("rm", "-r", f"{bucket}/both")
    assert "no file or folder" in cluster.fails("rm", f"{bucket}/dd", f"{bucket}/absent")
    cluster.run("rm", "-f", f"{bucket}/absent", f"{bucket}/hollow", f"{bucket}/both")
    cluster.run("rm", "-r", f"{bucket}/d")
    assert keys(cluster, bucket) == ["both/inner", "dd"]
    cluster.run("rm", "-r", bucket)
    assert f"there is no bucket named '{bucket}'" in cluster.fails("ls", bucket)


def test_old_versions_go_only_when_asked(cluster, bucket):
    s3 = cluster.s3()
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    fill(cluster, bucket, "k", "k", "kk")
    assert "--versions" in cluster.fails("rm", "-r", bucket)
    cluster.run("rm", "--versions", f"{bucket}/k")
    assert [version["Key"] for version in s3.list_object_versions(Bucket=bucket)["Versions"]] == ["kk"]
    cluster.run("rm", "-r", "--versions", bucket)
    assert bucket not in [entry["Name"] for entry in s3.list_buckets()["Buckets"]]


def test_plain_curl_uses_presigned_links(cluster, bucket, tmp_path):
    needs("curl")
    file, path = make_tree(tmp_path, {"f": b"by link"}) / "f", f"{bucket}/a b+é"

    def curl(*arguments):
        return subprocess.run(["curl", "-sSf", *arguments], env=cluster.base_env, capture_output=True)

    assert curl("-T", file, cluster.json("presign", "--method", "PUT", path)["url"]).returncode == 0
    link = cluster.run("presign", path).stdout.strip()
    assert curl(link).stdout == b"by link"
    assert b"403" in curl(link.partition("?")[0]).stderr


def test_a_terminal_shows_progress(cluster, bucket, tmp_path):
    screen, terminal = pty.openpty()
    file = make_tree(tmp_path, {"large": LARGE}) / "large"
    shown = b""
    with cluster.popen("put", file, bucket, stderr=terminal) as put:
        os.close(terminal)
        with suppress(OSError):
            while piece := os.read(screen, 65536):
                shown += piece
    os.close(screen)
    assert put.returncode == 0
    assert b"uploaded 1 file, 9.0 MiB" in shown


def test_a_quota_refuses_what_would_pass_it(cluster, bucket, tmp_path):
    file = make_tree(tmp_path, {"large": LARGE}) / "large"
    assert cluster.json("quota", bucket, "1M") == {"bucket": bucket, "used_bytes": 0, "quota_bytes": 1 << 20}
    assert "quota" in cluster.fails("put", file, bucket)
    cluster.run("quota", bucket, "none")
    cluster.run("put", file, bucket)
    assert cluster.json("quota", bucket) == {"bucket": bucket, "used_bytes": len(LARGE), "quota_bytes": None}
