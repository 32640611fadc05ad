"""Local folders as plain values, to build and to compare."""

import hashlib
import os
import stat
from pathlib import Path


def make_tree(root, files):
    """`files` maps a relative path to its bytes. A path that ends in a slash is an empty folder."""
    for name, content in files.items():
        path = Path(root, name)
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(content)
    return Path(root)


def digest(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest()


def describe(root, *, details=False):
    """Every name under a folder with its content, and with `details` its mode and time too."""
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (os.path.join(folder, name) for name in folders + files):
            info = os.lstat(path)
            if stat.S_ISLNK(info.st_mode):
                content = f"link to {os.readlink(path)}"
            else:
                content = "folder" if stat.S_ISDIR(info.st_mode) else digest(path)
            found[os.path.relpath(path, root)] = (content, info.st_mode, info.st_mtime_ns) if details else content
    return found
