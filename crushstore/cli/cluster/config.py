"""config."""

import sys
from typing import Annotated

import msgspec
from cyclopts import App, Parameter
from msgspec.structs import replace

from crushstore.admin.calls import SetSetting
from crushstore.cli.cluster.operating import connected
from crushstore.cli.console.options import Directory, Json
from crushstore.cli.console.output import note, print_json, print_table
from crushstore.errors import CrushstoreError
from crushstore.packing.schemes import Coding, parse_coding
from crushstore.placement.cluster_map import ClusterMap, Settings

config = App(name="config", help="Show and change the cluster's settings.\n\nExample: `crushstore config get`")

MEANINGS = {
    "copies": "How many copies are kept.",
    "min_copies": "A PG with fewer live copies stops serving.",
    "heal_after_seconds": "How long an OSD may be down before its data is rebuilt elsewhere.",
    "maintenance": "Holds healing off.",
    "scrub_interval_seconds": "How often every copy is checked.",
    "garbage_delay_seconds": "How long deleted data stays for those who are reading it.",
    "shard_split_bytes": "A bucket's shard splits at this size.",
    "coding": "How cold chunks are erasure-coded: auto, off or K+M.",
    "pack_after_seconds": "How old data is before it is compressed and coded.",
}
_SWITCHES = {"true": True, "on": True, "false": False, "off": False}


def _check_name(name: str) -> None:
    if name not in Settings.__struct_fields__:
        raise CrushstoreError(f"there is no setting {name!r}. They are: {', '.join(Settings.__struct_fields__)}")


def _parse(name: str, text: str) -> int | bool | str:
    if name == "coding":
        parse_coding(coding := "".join(text.split()).lower())
        return coding
    if isinstance(getattr(Settings(), name), bool):
        if text.strip().lower() not in _SWITCHES:
            raise CrushstoreError(f"{name} is true or false, not {text!r}")
        return _SWITCHES[text.strip().lower()]
    try:
        value = int(text)
    except ValueError:
        raise CrushstoreError(f"{name} is a whole number, not {text!r}") from None
    if value.bit_length() > 62:
        raise CrushstoreError(f"{text} is too large for {name}")
    return value


@config.command
async def get(name: str | None = None, /, *, json: Json = False, directory: Directory = None) -> None:
    """Show every setting, or the value of one.

    Example: `crushstore config get copies`
    """
    if name is not None:
        _check_name(name)
    async with connected(directory) as client:
        values = msgspec.structs.asdict(client.map.settings)
    if json:
        print_json(values if name is None else {name: values[name]})
    elif name is not None:
        print(str(values[name]).lower())
    else:
        rows = [(key, str(value).lower(), MEANINGS.get(key, "")) for key, value in values.items()]
        print_table(("NAME", "VALUE", "MEANING"), rows)


def _announce_coding(cluster_map: ClusterMap, text: str, yes: bool) -> None:
    """Say what a scheme survives before it applies. A person is asked first if that is less than copies do."""
    coding = Coding(replace(cluster_map, settings=replace(cluster_map.settings, coding=text)))
    if parse_coding(text) and not coding.by_hand:
        return  # It is refused, or waits for OSDs that are down.
    if (scheme := coding.scheme) is None:
        print(f"Cold chunks will be copies, which survive losing {coding.promise()}.")
        return
    times = f"{scheme.width / scheme.data:.3g}"
    print(f"Cold chunks will be coded as {scheme}, at {times} bytes a byte. {coding.describe(scheme)}", flush=True)
    if coding.promise() != coding.spread.of_copies and not yes and sys.stdin.isatty():
        note("Go on? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise CrushstoreError("not confirmed, so nothing was changed")


@config.command(name="set")
async def set_value(
    name: str,
    value: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    yes: Annotated[bool, Parameter(help="Do not ask about a `coding` that survives less than copies.")] = False,
    directory: Directory = None,
) -> None:
    """Change a setting for the whole cluster, at once.

    Example: `crushstore config set heal_after_seconds 600`
    """
    _check_name(name)
    parsed = _parse(name, value)
    async with connected(directory) as client:
        before = client.map.settings
        if isinstance(parsed, str):
            _announce_coding(client.map, parsed, yes)
        await client.ask_monitor(SetSetting(name, parsed))
        after, rising_to = client.map.settings, client.map.next_min_copies
    print(f"{name} is {str(parsed).lower()}")
    if name == "copies" and after.min_copies != before.min_copies:
        note(f"min_copies is now {after.min_copies}")
    elif name == "copies" and rising_to:
        note(f"min_copies will be {rising_to} once every PG has that many copies")
