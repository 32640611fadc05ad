"""systemd: units that start this host, and its mounts, at boot."""

import re
import shlex
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from crushstore.cli.console.options import Directory
from crushstore.errors import CrushstoreError
from crushstore.host.folder import Folder, find
from crushstore.namespace.model.names import check_bucket_name

HOST_UNIT = """\
[Unit]
Description=crushstore
Wants=network-online.target
After=network-online.target
RequiresMountsFor={folders}
StartLimitIntervalSec=0

[Service]
Type=notify
{user}ExecStart={command}
Restart=on-failure
RestartSec=5
TimeoutStartSec=180
# The supervisor stops its daemons itself, in order.
KillMode=mixed
# The supervisor restarts a daemon that the kernel killed for memory. By default systemd would stop all the others.
OOMPolicy=continue
TimeoutStopSec=180

[Install]
WantedBy={target}
"""

MOUNT_UNIT = """\
[Unit]
Description=crushstore bucket {bucket}
Requires={host_unit}
After={host_unit}
RequiresMountsFor={parent}
StartLimitIntervalSec=0

[Service]
Type=forking
{user}ExecStart={command}
Restart=on-failure
RestartSec=5

[Install]
WantedBy={target}
"""


def _quoted(word: object) -> str:
    """A word that systemd takes literally."""
    text = str(word)
    if not text.isprintable():
        raise CrushstoreError(f"systemd cannot take the path {text!r}, which has a control character")
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _command(folder: Folder, *arguments: object) -> str:
    words = (sys.executable, "-P", "-m", "crushstore", *arguments, "--dir", folder.path)
    # The colon turns off the expansion of $VARIABLES.
    return ":" + " ".join(map(_quoted, words))


def units(folder: Folder, name: str, mounts: list[str], *, for_user: bool, allow_other: bool) -> dict[str, str]:
    shared = {
        "user": "" if for_user else f"User={folder.path.stat().st_uid}\n",
        "target": "default.target" if for_user else "multi-user.target",
    }
    host_unit = f"{name}.service"
    data = (folder.data_path(osd).resolve() for osd in folder.config().osds)
    folders = dict.fromkeys([folder.path, *(path for path in data if not path.is_relative_to(folder.path))])
    made = {
        host_unit: HOST_UNIT.format(folders=" ".join(map(_quoted, folders)), command=_command(folder, "up"), **shared)
    }
    for mount in mounts:
        bucket, _, place = mount.partition(":")
        if not place:
            raise CrushstoreError(f"--mount takes BUCKET:FOLDER, not {mount!r}")
        check_bucket_name(bucket)
        unit = f"{name}-mount-{bucket}.service"
        if unit in made:
            raise CrushstoreError(f"--mount names bucket {bucket} twice")
        options = ["--detach", "--allow-other"] if allow_other else ["--detach"]
        path = Path(place).expanduser().absolute()
        folder.check_mount_point(path.resolve())
        command = _command(folder, "mount", bucket, path, *options)
        made[unit] = MOUNT_UNIT.format(
            bucket=bucket, host_unit=host_unit, parent=_quoted(path.parent), command=command, **shared
        )
    return made


def systemd(
    *,
    mount: Annotated[list[str] | None, Parameter(help="Also mount `BUCKET:FOLDER` at boot. Repeat it.")] = None,
    allow_other: Annotated[bool, Parameter(help="Open those mounts to other users.")] = False,
    user: Annotated[bool, Parameter(help="Make units for `systemctl --user`.")] = False,
    name: Annotated[str, Parameter(help="The units' name, for a second cluster on one machine.")] = "crushstore",
    output: Annotated[Path | None, Parameter(help="Write them here, and not in systemd's own folder.")] = None,
    directory: Directory = None,
) -> None:
    """Write units that start this host at boot, as the owner of its folder, and print how to turn them on.

    Example: `crushstore systemd --mount photos:/mnt/photos`
    """
    folder = find(directory)
    folder.config()
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise CrushstoreError(f"--name takes letters, digits, dots and dashes, not {name!r}")
    made = units(folder, name, mount or [], for_user=user, allow_other=allow_other)
    place = output or Path("~/.config/systemd/user" if user else "/etc/systemd/system").expanduser()
    place.mkdir(parents=True, exist_ok=True)
    for unit, text in made.items():
        (place / unit).write_text(text)
        print(f"wrote {place / unit}")
    systemctl = "systemctl --user" if user else "systemctl"
    enabled = shlex.join(str(place.absolute() / unit) if output else unit for unit in made)
    print(f"To hand over to systemd, run:\n  crushstore down --dir {shlex.quote(str(folder.path))}")
    print(f"  {systemctl} daemon-reload\n  {systemctl} enable --now {enabled}")
    if user:
        print("  loginctl enable-linger")
