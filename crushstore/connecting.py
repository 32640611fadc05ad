"""The namespace that a folder leads to: straight to the OSDs on a host, and through a gateway after a login."""

from pathlib import Path
from typing import Literal

from crushstore import folder
from crushstore.host.folder import find
from crushstore.namespace.api import Namespace


async def open_namespace(
    directory: Path | str | None = None, *, via: Literal["mount", "command", "python"] = "python"
) -> Namespace:
    place = find(directory)
    if place.has_cluster() or not place.has_login():
        return Namespace(await folder.connect(place.path), via=via)

    from crushstore.remote.credentials import load_login
    from crushstore.remote.namespace import connect_to

    return await connect_to(load_login(place), via)
