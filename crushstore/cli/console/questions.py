"""Asking before something that cannot be undone."""

import sys

from crushstore.errors import CrushstoreError


def confirm(consequence: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise CrushstoreError(f"{consequence}\nTo go ahead, add --yes.")
    print(f"{consequence[0].upper()}{consequence[1:]} Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CrushstoreError("nothing was changed")
