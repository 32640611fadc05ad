"""Runs a command so that a failure anywhere in its pipelines is known.

`pipefail` would not do: it changes which way `a | head && b` goes, and shows only the last of several failures.
"""

import signal

_NO_MATCH = 199  # In place of grep's 1, which is also how most programs fail. To a condition it is as false.
_HARMLESS = (0, _NO_MATCH, 128 + signal.SIGPIPE)
_GREPS = "".join(
    f'{name}() {{ command {name} "$@" || return $(($? == 1 ? {_NO_MATCH} : $?)); }}; '
    for name in ("grep", "egrep", "fgrep", "zgrep")
)
_WATCH = (
    "_stages() { while (($# > 1)); do (($1)) && echo $1 >&%d; shift; done; return 0; }; "
    """trap '_stages "${PIPESTATUS[@]}"' DEBUG EXIT; """
)


def arguments(command: str, statuses_fd: int) -> list[str]:
    """It writes to `statuses_fd` the exit code of each stage that fails before the last of a pipeline."""
    greps = _GREPS if "grep" in command and "$?" not in command else ""
    watch = _WATCH % statuses_fd if "|" in command else ""
    return ["bash", "--posix", "-O", "xpg_echo", "-c", greps + watch + command, "sh"]


def failure(status: int, statuses: bytes, stderr: bytes) -> int:
    """The exit code to blame, or 0. Python and Java ignore SIGPIPE, and so fail aloud when `head` has had enough."""
    harmless = (*_HARMLESS, 1, 120) if b"Broken pipe" in stderr else _HARMLESS
    early = next((code for code in map(int, statuses.split()) if code not in harmless), 0)
    return early or (0 if status == _NO_MATCH else status)
