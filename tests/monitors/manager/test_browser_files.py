"""Keeping files in the dashboard, as the admin and with a user's own key."""

import uuid

from tests.cluster import eventually
from tests.monitors.manager.rig import keys, new_user, ok, put
from tests.trees import make_tree


def slow_uploads(browser, bytes_per_second):
    conditions = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": bytes_per_second}
    browser.driver.execute_cdp_cmd("Network.enable", {})
    browser.driver.execute_cdp_cmd("Network.emulateNetworkConditions", conditions)


def pick(browser, *files):
    browser.find("input[type=file][multiple]").send_keys("\n".join(map(str, files)))


def select(browser, *names):
    for name in names:
        browser.find(f"input[value='{name}']").click()


def test_folders_renames_deleting_several_and_undo(browser, api, bucket, tmp_path):
    top = make_tree(tmp_path / "top", {"a/é 1": b"1", "b": b"22"})
    browser.visit(f"files?bucket={bucket}")
    browser.find("input[webkitdirectory]").send_keys(str(top))
    browser.sees("Stored 2 of 2 files", "#uploads")
    browser.sees("top/", "table")
    browser.script("""
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(["3"], "dropped"));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    """)
    browser.sees("dropped", "table")
    browser.click("New folder")
    browser.confirm("empty")
    browser.sees("empty/", "table")
    select(browser, "top/")
    browser.click("Rename")
    browser.confirm("moved")
    browser.sees("moved/", "table")
    select(browser, "moved/", "dropped")
    browser.click("Delete selected")
    assert "The trash keeps it for 3 days" in browser.confirm()
    browser.sees("Deleted 2 items", "#done")
    assert keys(api, bucket) == ["empty/"]
    browser.click("Trash")
    browser.sees("moved/a/é 1", "table")
    browser.click("Restore all")
    browser.sees("Restored 3 items", "#done")
    browser.click("Files")
    select(browser, "moved/")
    browser.click("Delete selected")
    browser.confirm()
    browser.click("Undo")
    browser.sees("moved/", "table")
    assert keys(api, bucket, prefix="moved/") == ["moved/a/", "moved/b"]

    browser.click("Settings")
    browser.click("Delete this bucket")
    browser.confirm(bucket)
    browser.click("Undo")
    browser.sees("Restored", "#done")
    assert keys(api, bucket) == ["empty/", "moved/", "dropped"] and browser.errors() == []


def test_a_session_that_ends_during_an_upload_says_what_was_not_stored(running, new_cluster, tmp_path):
    cluster = new_cluster()
    bucket, names = cluster.new_bucket(), [f"file{number}" for number in range(7)]
    make_tree(tmp_path, dict.fromkeys(names, bytes(200_000)))
    running.sign_in(cluster)
    running.visit(f"files?bucket={bucket}")
    slow_uploads(running, 300_000)
    pick(running, *(tmp_path / name for name in names))
    running.sees("% of", "#uploads")
    assert running.script("return !dispatchEvent(new Event('beforeunload', {cancelable: true}))")
    running.click("API")
    cluster.run("dashboard", "--rotate")
    running.sees(f"{bucket}/file6", "#uploads")
    running.sees("Sign in", "main")
    slow_uploads(running, -1)
    running.sees("Dismiss", "#uploads")
    stored = {row["path"].rpartition("/")[2] for row in cluster.json("ls", bucket)}
    assert {name for name in names if f"{name}\nNot stored." in running.text("#uploads")} == set(names) - stored
    running.driver.get(cluster.run("dashboard").stdout.strip())
    running.click("Try again")
    running.sees("Stored 7 of 7 files", "#uploads")
    assert len(cluster.json("ls", bucket)) == 7


def test_a_failure_shows_on_every_page_and_after_a_reload(browser, cluster, api, bucket, tmp_path):
    cluster.run("versioning", bucket, "enabled")
    cluster.run("quota", bucket, "3K")
    ok(put(api, bucket, "old", bytes(2048)))
    browser.visit(f"files?bucket={bucket}")
    browser.click("Delete")
    assert "still count" in browser.confirm()
    browser.sees("Old versions may still take space")
    pick(browser, make_tree(tmp_path, {"new": bytes(2048)}) / "new")
    browser.click("People")
    browser.sees("3.0 KiB", "#uploads")
    browser.driver.refresh()
    browser.sees(f"{bucket}/new\nNot stored.", "#uploads")
    browser.click("Dismiss")
    browser.visit(f"history?bucket={bucket}")
    browser.click("Restore")
    browser.sees("quota", "#notice")
    browser.click("Delete version")
    browser.confirm()
    browser.sees("newest")
    assert keys(api, bucket) == ["old"]


def test_a_user_sees_and_manages_only_what_her_key_may(browser, cluster, api, bucket, tmp_path):
    ana, hidden = new_user(api, no_buckets=True), cluster.new_bucket()
    for name, key in (hidden, "secret"), (bucket, "team1/hers"), (bucket, "team10/secret"), (bucket, "notes/read"):
        ok(put(api, name, key))
    browser.visit(f"sharing?bucket={bucket}")
    browser.find("[name=write]").click()
    browser.fill(prefix="team1", name=ana["name"])
    browser.sees(f"{bucket}/team1/", "table")
    browser.fill(prefix="notes", name=ana["name"])
    browser.sees(f"{bucket}/notes/", "table")
    browser.visit("buckets")
    browser.sign_in_with(ana)
    browser.click(bucket)
    browser.click("notes/")
    browser.sees("read", "table")
    assert not {"Upload", "Delete", "Sharing", "People"} & set(browser.text().split())
    browser.visit(f"files?bucket={bucket}&prefix=team1/")
    pick(browser, make_tree(tmp_path, {"new": b""}) / "new")
    browser.sees("new", "table")
    for page in f"files?bucket={hidden}", f"trash?bucket={hidden}", f"files?bucket={bucket}&prefix=team10/":
        browser.visit(page)
        browser.sees("Access denied", "#notice")
        assert "secret" not in browser.text()
    browser.visit("people")
    browser.sees(bucket, "table")
    assert hidden not in browser.text()
    ok(api.post(f"/api/users/{ana['name']}/rotate"))
    browser.click(bucket)
    browser.sees("Sign in", "h1")
    browser.click("Dismiss")


def test_finding_a_name_keeping_the_place_and_a_phone(browser, bucket, fs):
    fs.pipe({f"{bucket}/measurement-of-sample-{number:04}.csv": b"" for number in range(450)})
    browser.visit(f"files?bucket={bucket}")
    browser.click("Next page")
    browser.click("measurement-of-sample-0350.csv")
    browser.click("Make link")
    assert "X-Amz-Signature" in browser.find("[aria-label='The link']").get_attribute("value")
    browser.driver.back()
    eventually(lambda: browser.script("return scrollY") > 2000)
    stops = "return [...document.querySelectorAll('a, button, input')].filter(each => each.tabIndex >= 0)"
    assert browser.script(f"{stops}.findIndex(each => each.text === 'Next page')") < 35
    browser.fill(find="SAMPLE-044")
    browser.sees("sample-0449", "table")
    assert browser.script("return document.querySelectorAll('tbody tr').length") == 10

    phone = {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": True}
    browser.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        assert browser.find("tbody a").size["height"] < 30
        browser.visit(f"locate?path={bucket}/measurement-of-sample-0001.csv")
        assert browser.find(".pill").location["y"] < 700
        assert browser.script("return document.documentElement.scrollWidth") <= 375
    finally:
        browser.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_snapshots_history_people_and_mirrors(browser, cluster, api, bucket):
    name = f"ben-{uuid.uuid4().hex[:8]}"
    ok(api.put(f"/api/buckets/{bucket}/log/keep", json={"seconds": 3600}))
    ok(put(api, bucket, "file", b"old"))
    browser.visit(f"snapshots?bucket={bucket}")
    browser.fill(name="monday")
    browser.sees("monday", "table")
    cluster.s3().put_object(Bucket=bucket, Key="file", Body=b"newer")
    browser.click("Changes since")
    browser.sees("1 change since monday")
    browser.click("Restore")
    browser.confirm()
    browser.sees("Nothing has changed")
    browser.visit(f"file?bucket={bucket}&key=file")
    browser.sees("admin, by s3")
    browser.sees("3 B")
    browser.visit(f"files?bucket={bucket}@monday")
    browser.sees("file", "table")
    assert "read-only" in browser.text() and "Delete" not in browser.text("main")

    browser.click("People")
    browser.fill(name=name)
    browser.sees("Secret key", "#done")
    browser.sees(name, "table")
    browser.fill(group=f"lab-{name}", users=name)
    browser.sees(f"lab-{name}", "main")
    browser.fill(user=name, path=f"{bucket}/raw")
    browser.sees(f"reads and writes {bucket}/raw/")

    browser.click("Mirrors")
    address = f"{cluster.endpoint}/{bucket}-copy"
    browser.fill(bucket=bucket, address=address, access_key=cluster.access_key, secret_key=cluster.secret_key)
    browser.sees("up to date", "table")
    ok(api.post(f"/api/mirrors/{bucket}/wait"))
    assert keys(api, f"{bucket}-copy") == ["file"]
    browser.click("Remove")
    browser.confirm()
    browser.sees("No bucket has a copy elsewhere")
    assert browser.errors() == []
