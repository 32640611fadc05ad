"""maintenance."""

from typing import Literal

from crushstore.admin.calls import SetSetting
from crushstore.cli.cluster.operating import connected
from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import print_json


async def maintenance(
    switch: Literal["on", "off"] | None = None, /, *, json: Json = False, directory: Directory = None
) -> None:
    """Hold healing off during planned downtime, so that an OSD that is down is waited for. With no word, show the mode.

    Example: `crushstore maintenance on`
    """
    async with connected(directory) as client:
        if switch is not None:
            await client.ask_monitor(SetSetting("maintenance", switch == "on"))
        is_on = client.map.settings.maintenance
    if json:
        print_json({"maintenance": is_on})
    else:
        print("maintenance is on: no OSD is healed, however long it is down" if is_on else "maintenance is off")
