"""login and logout."""

from crushstore.cli.console.logins import Authority, Insecure, ask_for_login
from crushstore.cli.console.options import Directory
from crushstore.errors import CrushstoreError
from crushstore.host.attachments import attachments
from crushstore.host.config import LOGIN_NAME
from crushstore.host.folder import find
from crushstore.remote.credentials import save_login
from crushstore.remote.namespace import connect_to


async def login(
    url: str, /, *, authority: Authority = None, insecure: Insecure = False, directory: Directory = None
) -> None:
    """Use a cluster from this machine with your own key: the file commands, `mount`, fsspec and Python.

    The key comes from `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, or is asked for.

    Example: `crushstore login https://store.example.org:9000 --ca ca.pem`
    """
    folder = find(directory)
    if folder.has_cluster():
        raise CrushstoreError(
            f"{folder.path} holds a cluster, which needs no login.\nTo use a key instead, give another --dir."
        )
    wanted = ask_for_login(url, authority, insecure)
    async with await connect_to(wanted, "command") as namespace:
        save_login(folder, wanted)
        print(f"Logged in to {wanted.url} as {namespace.logged_in_as}. To see your buckets, run: crushstore ls")


def logout(*, directory: Directory = None) -> None:
    """Forget the key that `login` stored.

    Example: `crushstore logout`
    """
    folder = find(directory)
    if not folder.has_login():
        raise CrushstoreError(f"{folder.path} is not logged in")
    if mounts := attachments(folder):
        raise CrushstoreError(f"{mounts[0].description} still uses the key.\nUnmount it first: fusermount3 -u FOLDER")
    (folder.path / LOGIN_NAME).unlink()
