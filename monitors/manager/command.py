"""dashboard."""

from typing import Annotated

from cyclopts import Parameter

from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import note, print_json
from crushstore.errors import CrushstoreError
from crushstore.host.folder import find
from monitors.manager.tokens import LIFETIME_SECONDS, Role, Tokens

ROLES: tuple[Role, ...] = ("admin", "metrics")


def dashboard(
    *,
    rotate: Annotated[bool, Parameter(help="Replace both tokens, which signs everyone out.")] = False,
    json: Json = False,
    directory: Directory = None,
) -> None:
    """Print a link that signs you in to the dashboard. Whoever opens it can read and change everything.

    Example: `xdg-open "$(crushstore dashboard)"`
    """
    folder = find(directory)
    config, tokens = folder.config(), Tokens(folder)
    if not config.gateway:
        raise CrushstoreError("this host has no dashboard.\nRun this on a host with a gateway, or use: up --gateway")
    for role in ROLES:
        if rotate:
            tokens.rotate(role)
        tokens.get(role)
    if folder.supervisor_pid() is None:
        raise folder.not_running()
    # A browser never sends the fragment, so no proxy logs it.
    link, seconds = f"{config.dashboard_url}/#sign-in={tokens.issue('sign-in')}", LIFETIME_SECONDS["sign-in"]
    if json:
        files = {f"{role}_token_file": str(tokens.path(role)) for role in ROLES}
        print_json({"url": link, "expires_seconds": seconds, "endpoint": config.dashboard_url, **files})
    else:
        print(link, flush=True)
        note(f"The link works for {seconds // 60} minutes.")
