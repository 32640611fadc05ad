"""Routes a request to its operation."""

from collections.abc import Awaitable, Callable

from crushstore.errors import CrushstoreError
from crushstore.host.config import WEBHDFS_TOKEN_PATH
from crushstore.host.folder import Folder
from crushstore.namespace.api import Namespace
from gateway.http import Request, Response
from gateway.http.transfers import Transfers
from gateway.webhdfs import checksum, names, status, tokens, transfer
from gateway.webhdfs.call import Call
from gateway.webhdfs.replies import INVALID, UNSUPPORTED, RemoteError, failure

OPERATIONS: dict[tuple[str, str], Callable[[Call], Awaitable[Response]]] = {
    ("GET", "GETFILESTATUS"): status.get_file_status,
    ("GET", "GETFILELINKSTATUS"): status.get_file_status,  # No link is ever followed.
    ("GET", "LISTSTATUS"): status.list_status,
    ("GET", "LISTSTATUS_BATCH"): status.list_status_batch,
    ("GET", "GETCONTENTSUMMARY"): status.get_content_summary,
    ("GET", "GETFILEBLOCKLOCATIONS"): status.get_file_block_locations,
    ("GET", "GETHOMEDIRECTORY"): status.get_home_directory,
    ("GET", "GETSERVERDEFAULTS"): status.get_server_defaults,
    ("GET", "GETFILECHECKSUM"): checksum.get_file_checksum,
    ("GET", "OPEN"): transfer.open_file,
    ("PUT", "CREATE"): transfer.create,
    ("POST", "APPEND"): transfer.append,
    ("PUT", "MKDIRS"): names.mkdirs,
    ("PUT", "RENAME"): names.rename,
    ("DELETE", "DELETE"): names.delete,
}
_AT_THE_ROOT = (
    "GETFILESTATUS",
    "GETFILELINKSTATUS",
    "LISTSTATUS",
    "LISTSTATUS_BATCH",
    "GETHOMEDIRECTORY",
    "GETSERVERDEFAULTS",
    "MKDIRS",
)


class WebHdfs:
    def __init__(self, namespace: Namespace, folder: Folder, transfers: Transfers) -> None:
        self._namespace = namespace
        self._transfers = transfers

    async def __call__(self, request: Request) -> Response:
        try:
            return await self._answer(request)
        except CrushstoreError as error:
            return failure(error)

    async def _answer(self, request: Request) -> Response:
        users = self._namespace.users
        if request.target == WEBHDFS_TOKEN_PATH:
            request.operation = "WebHdfsToken"
            return await tokens.grant(users, request)
        call = Call(request, self._namespace, self._transfers, await tokens.authenticate(users, request))
        name = call.parameters.get("op", "").upper()
        if (operation := OPERATIONS.get((request.method, name))) is None:
            raise RemoteError(UNSUPPORTED, f"{request.method} with op={name[:80]} is not supported")
        if "doas" in call.parameters:
            raise RemoteError(UNSUPPORTED, "one user cannot act for another")
        request.operation = f"WebHdfs{name.title()}"
        if call.bucket_name:
            await call.open_bucket()
        elif name not in _AT_THE_ROOT:
            raise RemoteError(INVALID, f"{name} needs a path in a bucket")
        return await operation(call)
