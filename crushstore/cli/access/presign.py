"""presign."""

from typing import Annotated, Literal

from cyclopts import Parameter

from crushstore.cli.access.users import gateway_url
from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import print_json
from crushstore.cli.console.remote import look_up, opened
from crushstore.errors import CrushstoreError
from crushstore.host.folder import find
from crushstore.wire.signing import presign_url

LONGEST_SECONDS = 7 * 24 * 3600


async def presign(
    path: str,
    /,
    *,
    expires: Annotated[int, Parameter(name=["--expires", "--expires-in"], help="Seconds that it works for.")] = 3600,
    method: Annotated[Literal["GET", "PUT"], Parameter(help="PUT makes a link for uploading.")] = "GET",
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Print a link with which anyone can download one file, or upload it, for a while.

    Example: `curl "$(crushstore presign photos/cat.jpg)"`
    """
    if not 1 <= expires <= LONGEST_SECONDS:
        raise CrushstoreError(f"--expires must be from 1 to {LONGEST_SECONDS} seconds (7 days), not {expires}")
    async with opened(directory) as namespace:
        remote, user = await look_up(namespace, path), await namespace.users.admin()
    if remote.names_folder or (method == "GET" and remote.head is None):
        raise CrushstoreError(f"there is no file {remote}")
    endpoint, keys = gateway_url(find(directory)), (user.access_key, user.secret_key)
    url = presign_url(
        endpoint, remote.bucket.name.replace("@", "_"), remote.key, *keys, method=method, expires_seconds=expires
    )
    if json:
        print_json({"url": url, "method": method, "expires_seconds": expires})
    else:
        print(url)
