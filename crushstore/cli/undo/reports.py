"""What the commands that restore have in common."""

from collections.abc import Awaitable, Callable

from crushstore.cli.console.output import counted, format_bytes, print_json, printable, progress
from crushstore.errors import CrushstoreError
from crushstore.namespace.undo.restoring import Progress, Restored

_SHOWN_KEYS = 10


async def run_restore(restore: Callable[[Progress], Awaitable[Restored]], json: bool) -> None:
    with progress("restoring") as bar:

        def advance(done: int, total: int) -> None:
            bar.done, bar.total = done, total

        restored = await restore(advance)
    if json:
        print_json(restored)
    else:
        deleted = f", and deleted {restored.deleted:,}" if restored.deleted else ""
        print(f"restored {counted(restored.files, 'file')}, {format_bytes(restored.bytes)}{deleted}")
    if keys := restored.in_the_way:
        shown = [*map(printable, keys[:_SHOWN_KEYS]), *(["..."] if len(keys) > _SHOWN_KEYS else [])]
        raise CrushstoreError(
            "\n  ".join([f"{counted(len(keys), 'file')} stayed in the trash, since the name already exists:", *shown])
            + "\nTo replace what is there, add -f. To put them elsewhere, add --to PATH."
        )
