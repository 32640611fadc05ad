"""Makes a virtual environment with this checkout installed: environment.py FOLDER [EXTRA]...

It does nothing while pyproject.toml is unchanged and those extras are there.
"""

import compileall
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    if sys.version_info < (3, 14):  # noqa: UP036
        # A distribution keeps `python3` at its own release, and installs a later one beside it.
        if later := shutil.which("python3.15") or shutil.which("python3.14"):
            os.execv(later, [later, *sys.argv])
        sys.exit(f"error: crushstore needs Python 3.14 or later, and python3 is {sys.version.split()[0]}")
    folder, extras = Path(sys.argv[1]).absolute(), set(sys.argv[2:])
    inputs = (ROOT / "pyproject.toml").read_bytes() + f"{ROOT} {sys.version}".encode()
    digest = hashlib.sha256(inputs).hexdigest()
    folder.mkdir(exist_ok=True)
    with (folder / "installed").open("a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        installed = set(stamp.read().split())
        if {digest, *extras} <= installed:
            return
        print(f"Setting up {folder} ...", file=sys.stderr)
        target = f"{ROOT}[{','.join(sorted(extras))}]" if extras else str(ROOT)
        install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", target]
        # venv keeps the links that it finds, which may lead to an earlier Python.
        for link in folder.glob("bin/python*"):
            link.unlink()
        # venv itself exits with advice where a distribution has left pip out of Python.
        venv.create(folder, with_pip=True, symlinks=True)
        if subprocess.call([folder / "bin/python", *install], stdin=subprocess.DEVNULL, stdout=sys.stderr):
            sys.exit("error: pip could not install crushstore; its reasons are above")
        # pip compiles what it copies, and an editable install copies nothing.
        for marker in ROOT.glob("*/__init__.py"):
            compileall.compile_dir(marker.parent, quiet=2)
        stamp.truncate(0)
        stamp.write(" ".join({digest, *extras, *(installed if digest in installed else ())}))


if __name__ == "__main__":
    main()
