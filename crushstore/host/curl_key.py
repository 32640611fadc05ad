"""The admin's key as a file for curl."""

from pathlib import Path

from crushstore.host.durable import write_durably
from crushstore.host.folder import Folder


def save_curl_key(folder: Folder, access_key: str, secret_key: str) -> Path:
    """A file for `curl -K`, which keeps the secret off screens, logs and process lists."""
    path, content = folder.path / "admin.curl", f'user = "{access_key}:{secret_key}"\n'.encode()
    if not path.exists() or path.read_bytes() != content:
        write_durably(path, content)
    return path
