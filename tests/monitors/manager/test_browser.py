"""The dashboard in a real Chromium, which can resolve no name and so reaches nothing but the cluster."""

import os
import random
import signal
import uuid
from urllib.parse import urlencode

from tests.cluster import eventually
from tests.monitors.manager.rig import token

MARKUP = "<img src=x onerror=\"localStorage.ran=1\"><b id='made'>"
PAGE = b"<script>localStorage.ran = 1</script>"


def downloaded(browser, name):
    eventually((browser.downloads / name).exists)
    return (browser.downloads / name).read_bytes()


def test_signing_in_and_out(browser, cluster):
    assert "sign-in" not in browser.driver.current_url
    browser.click("Sign out")
    browser.sees("crushstore dashboard")
    browser.visit("sign-in=1.1.expired")
    browser.sees("That link has expired")
    browser.fill(token=token(cluster))
    browser.sees("Placement groups")


def test_every_page_shows_the_clusters_facts(browser, cluster, bucket):
    image = f"disk-{uuid.uuid4().hex[:8]}"
    cluster.run("image", "create", image, "10G")
    cluster.run("image", "snapshot", f"{image}@monday")
    cluster.run("quota", bucket, "4K")
    s3 = cluster.s3()
    for words in ("Healthy", "3 of 3 up", "osd.2", "all copies in place"):
        browser.sees(words)

    def latency_is_drawn():
        s3.put_object(Bucket=bucket, Key="a/b", Body=bytes(1024))
        return browser.driver.execute_script(
            "return document.querySelector('svg[aria-label$=latency] path').getAttribute('d').includes('L')"
        )

    eventually(latency_is_drawn, interval=0.5)
    browser.visit(f"buckets?after={bucket[:-1]}")
    browser.sees("25% of 4 KiB")
    browser.click(bucket)
    browser.click("a/")
    browser.click("b")
    browser.click("Where?")
    browser.sees(cluster.json("locate", f"{bucket}/a/b")["object"])
    browser.click("Images")
    browser.sees(f"{image}@monday")
    browser.click("Measure")
    browser.sees(" B at ")
    cluster.run("image", "snapshot", f"{image}@tuesday")
    browser.sees(f"{image}@tuesday")
    browser.click("API")
    browser.sees("/api/buckets/{bucket}/quota")
    assert browser.errors() == []
    loaded = browser.driver.execute_script("return performance.getEntriesByType('resource').map(each => each.name)")
    assert loaded and all(url.startswith(f"{browser.url}/") for url in loaded)


def test_upload_download_replace_and_delete(browser, cluster, tmp_path):
    bucket, s3 = f"made-{uuid.uuid4().hex[:8]}", cluster.s3()
    file, data = tmp_path / "São Paulo + 100%.bin", random.Random(1).randbytes(5 << 20)
    file.write_bytes(data)
    browser.click("Buckets")
    browser.fill(name=bucket)
    browser.sees("There are no files here")
    browser.find("input[type=file]").send_keys(str(file))
    browser.click("Download")
    assert downloaded(browser, file.name) == data
    file.write_bytes(b"new")
    for answer, outcome, stored in ((False, "Skipped", data), (True, "3 B", b"new")):
        browser.find("input[type=file]").send_keys(str(file))
        browser.confirm(answer)
        browser.sees(outcome, "table" if answer else "#uploads")
        assert s3.get_object(Bucket=bucket, Key=file.name)["Body"].read() == stored
    browser.click("Delete")
    browser.confirm()
    browser.sees("There are no files here")
    assert s3.list_objects_v2(Bucket=bucket)["KeyCount"] == 0


def test_names_stay_text(browser, cluster, bucket):
    cluster.s3().put_object(Bucket=bucket, Key=f"{MARKUP}/{MARKUP}", Body=b"1")
    for page, query, where in (
        ("files", {"bucket": bucket}, "table"),
        ("files", {"bucket": bucket, "prefix": f"{MARKUP}/"}, "h1"),
        ("files", {"bucket": MARKUP}, "h1"),
        ("locate", {"path": f"{MARKUP}/key"}, "#notice"),
    ):
        browser.driver.get("about:blank")
        browser.visit(f"{page}?{urlencode(query)}")
        browser.sees("<img src=x", where)
        assert browser.driver.execute_script("return [localStorage.ran, document.querySelector('#made')]") == [None] * 2


def test_the_page_itself_cannot_turn_text_into_markup(browser):
    attempt = "try { document.body.innerHTML = arguments[0] } catch (error) { return error.message }"
    assert "TrustedHTML" in browser.driver.execute_script(attempt, MARKUP)


def test_a_stored_page_is_saved_and_never_shown(browser, cluster, api, bucket):
    cluster.s3().put_object(Bucket=bucket, Key="page.html", Body=PAGE, ContentType="text/html")
    browser.driver.get(browser.url + api.post(f"/api/buckets/{bucket}/link?key=page.html").json()["url"])
    assert downloaded(browser, "page.html") == PAGE
    assert browser.driver.execute_script("return localStorage.ran") is None


def test_a_page_served_by_s3_gets_nothing_from_a_signed_in_browser(browser, cluster, bucket):
    s3 = cluster.s3()
    s3.put_object(Bucket=bucket, Key="page.html", Body=b"<p>a user's page", ContentType="text/html")
    browser.driver.get(s3.generate_presigned_url("get_object", {"Bucket": bucket, "Key": "page.html"}))
    browser.sees("a user's page")
    seen = browser.driver.execute_async_script(
        """
        const [url, name, done] = arguments;
        const outcome = (request) => request.then((answer) => answer.status, () => "blocked");
        const forged = {method: "POST", mode: "no-cors", credentials: "include", body: JSON.stringify({name})};
        const requests = [fetch(`${url}/api/users`, {credentials: "include"}), fetch(`${url}/api/buckets`, forged)];
        Promise.all(requests.map(outcome)).then((all) => done([document.cookie, localStorage.length, ...all]));
        """,
        browser.url,
        f"{bucket}-forged",
    )
    assert seen == ["", 0, "blocked", "blocked"]
    assert f"{bucket}-forged" not in cluster.run("ls").stdout


def test_it_follows_a_failure_and_its_healing(running, new_cluster):
    cluster = new_cluster("--osds", 4, "--rack", "east")
    running.sign_in(cluster)
    running.sees("east rack", ".tree")
    picture = "return document.querySelector('canvas').toDataURL()"
    running.sees("Healthy", "#health")
    healthy = running.driver.execute_script(picture)
    cluster.run("osd", "stop", 3)
    running.sees("crushstore osd start 3", "#health")
    running.sees("short of a copy", "#pgs")
    assert running.driver.execute_script(picture) != healthy
    cluster.run("config", "set", "heal_after_seconds", 1)
    running.sees("down and out", ".tree")
    running.sees("Healthy", "#health")
    assert running.driver.execute_script(picture) == healthy
    os.kill(monitor := cluster.pid("monitor"), signal.SIGSTOP)
    running.sees("The last answer came at", "#health")
    assert "of 4 up" not in running.text("main") and running.driver.title.startswith("No answer")
    os.kill(monitor, signal.SIGCONT)
    running.sees("3 of 4 up")
    running.click("Buckets")
    cluster.down()
    eventually(lambda: running.driver.title.startswith("No answer"))
    running.click("Overview")
    running.sees("run crushstore up", "#health")


def test_locate_and_the_headline_say_what_is_so_now(running, new_cluster):
    cluster = new_cluster()
    bucket = cluster.new_bucket()
    running.sign_in(cluster)
    running.click("Where is a key?")
    running.fill(path=f"{bucket}/key")
    running.sees("There is no such file")
    cluster.s3().put_object(Bucket=bucket, Key="key")
    cluster.run("osd", "stop", 2)
    running.click("Locate")
    running.sees(", down", "table")
    cluster.run("osd", "stop", 1)
    running.click("Locate")
    running.sees("Waiting for the cluster", "#waiting")
    running.sees("These OSDs do not answer")
    for osd in (1, 2):
        cluster.run("osd", "start", osd)
    cluster.run("config", "set", "min_copies", 1)
    cluster.run("config", "set", "copies", 1)
    running.click("Overview")
    running.sees("Only one copy", ".verdict.warning h1")
