"""What `up` prints once the cluster serves."""

import shlex
from pathlib import Path

from crushstore.admin.status import Status
from crushstore.cli.console.output import counted
from crushstore.host.config import REGION
from crushstore.host.folder import Folder

SAMPLE_FILE = Path("/etc/os-release")


def summary(folder: Folder, status: Status) -> list[str]:
    config = folder.config()
    hosts = len({osd.host for osd in status.osds})
    rows = {
        "Folder": str(folder.path),
        "OSDs": f"{len(status.osds)} on {counted(hosts, 'host')}, keeping {status.settings.copies} of each file",
        "Safety": status.survives.summary,
    }
    if config.gateway:
        dashboard = f"{config.dashboard_url} (to sign in: crushstore dashboard)"
        rows |= {"S3": config.s3_url, "Dashboard": dashboard, "WebHDFS": config.webhdfs_url}
    if config.address:
        rows["Host"] = f"{config.host} at {config.address}"
    return [f"{name + ':':11}{value}" for name, value in rows.items()]


def curl_lines(folder: Folder, key_file: Path) -> list[str]:
    authority = folder.client_authority()
    trust = ("--cacert", str(authority)) if authority else ()
    curl = shlex.join(["curl", "--aws-sigv4", f"aws:amz:{REGION}:s3", "-K", str(key_file), *trust])
    bucket = f"{folder.config().s3_url}/demo"
    file = shlex.quote(f"{bucket}/{SAMPLE_FILE.name}")
    return [
        "Make a bucket, store a file, and read it back:",
        f"  {curl} -X PUT {shlex.quote(bucket)}",
        f"  {curl} -T {SAMPLE_FILE} {file}",
        f"  {curl} {file}",
    ]
