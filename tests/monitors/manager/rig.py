"""The manager as a script and as a browser see it."""

import os
import shutil
import ssl
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.cluster import eventually, needs


def token(cluster, role="admin"):
    return Path(cluster.json("dashboard")[f"{role}_token_file"]).read_text().strip()


def bearer(text):
    return {"Authorization": f"Bearer {text}"}


def client(cluster, role="admin"):
    authority = cluster.folder.client_authority()
    return httpx.Client(
        base_url=cluster.folder.config().dashboard_url,
        headers=bearer(token(cluster, role)) if role else {},
        verify=ssl.create_default_context(cafile=authority),
        trust_env=False,
        timeout=120,
    )


def new_user(api, **options):
    return api.post("/api/users", json={"name": f"user-{uuid.uuid4().hex[:8]}", **options}).json()


def signed_in(api, key):
    """A client with the session of that key."""
    session = ok(api.post("/api/session", auth=(key["access_key"], key["secret_key"])))
    return httpx.Client(base_url=api.base_url, headers=bearer(session["token"]), trust_env=False, timeout=120)


def ok(answer):
    assert answer.status_code == 200, answer.text
    return answer.json()


def put(api, bucket, key, data=b"1"):
    return api.put(f"/api/buckets/{bucket}/file", params={"key": key, "overwrite": True}, content=data)


def keys(api, bucket, **query):
    page = ok(api.get(f"/api/buckets/{bucket}/files", params=query))
    return page["folders"] + [file["key"] for file in page["files"]]


def total(text, name, **labels):
    """The sum of a scrape's samples that have this name and these labels. None if there are none."""
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    found = [one.value for one in samples if one.name == f"crushstore_{name}" and labels.items() <= one.labels.items()]
    return sum(found) if found else None


class Browser:
    def __init__(self, driver, downloads):
        self.driver = driver
        self.downloads = downloads

    def sign_in(self, cluster):
        self.url = cluster.folder.config().dashboard_url
        self.driver.get(cluster.run("dashboard").stdout.strip())
        self.sees("Placement groups")

    def sign_in_with(self, key):
        self.click("Sign out")
        self.fill(access=key["access_key"], secret=key["secret_key"])
        self.sees(key["name"], "nav")

    def visit(self, fragment):
        self.driver.get(f"{self.url}/#{fragment}")

    def text(self, selector="body"):
        return self.driver.execute_script("return document.querySelector(arguments[0])?.innerText ?? ''", selector)

    def sees(self, words, selector="body"):
        try:
            eventually(lambda: words in self.text(selector), 30, 0.1)
        except AssertionError:
            raise AssertionError(f"{words!r} never appeared in:\n{self.text()}\n{self.errors()}") from None

    def find(self, selector):
        return eventually(lambda: self.driver.find_elements("css selector", selector))[0]

    def click(self, words):
        from selenium.common.exceptions import StaleElementReferenceException

        def clicked():
            with suppress(StaleElementReferenceException):
                for each in self.driver.find_elements("xpath", path):
                    if each.is_displayed():
                        each.click()
                        return True

        path = f"//*[self::a or self::button][normalize-space()='{words}']"
        try:
            eventually(clicked, 30)
        except AssertionError:
            raise AssertionError(f"{words!r} is nowhere in:\n{self.text()}\n{self.errors()}") from None

    def fill(self, **values):
        """Type into the fields of one form, and send it."""
        for name, value in values.items():
            (field := self.find(f"main [name={name}]")).clear()
            field.send_keys(value)
        field.send_keys("\n")

    def script(self, text, *arguments):
        return self.driver.execute_script(text, *arguments)

    def confirm(self, answer=True):
        """Text is typed into a prompt. Returns the question."""
        from selenium.webdriver.support.expected_conditions import alert_is_present

        dialog = eventually(lambda: alert_is_present()(self.driver))
        question = dialog.text
        if isinstance(answer, str):
            dialog.send_keys(answer)
        dialog.accept() if answer else dialog.dismiss()
        return question

    def errors(self):
        """What the console has shown since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["level"] == "SEVERE"]


@contextmanager
def chromium(folder):
    needs("chromium", "chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = ["headless", "no-first-run", "no-proxy-server", "window-size=1280,1000", f"user-data-dir={folder}/profile"]
    unwanted = ("gpu", "quic", "background-networking", "component-update", "sync", "dev-shm-usage")
    flags += [f"disable-{name}" for name in unwanted]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *["no-sandbox"] * (os.geteuid() == 0)]
    for flag in flags:
        options.add_argument(f"--{flag}")
    downloads = folder / "downloads"
    downloads.mkdir()
    preferences = {"download.default_directory": str(downloads)}
    options.add_experimental_option("prefs", preferences)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # With the driver's path given, Selenium downloads nothing.
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield Browser(driver, downloads)
