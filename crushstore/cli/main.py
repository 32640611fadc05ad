"""Parses the command line, runs the command, and turns every failure into one message."""

import gc
import inspect
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import uvloop
from cyclopts import App, CycloptsError, Group, Parameter

from crushstore.cli.table import COMMANDS
from crushstore.errors import CrushstoreError

EXIT_FAILED = 1
EXIT_USAGE = 2


def _version() -> str:
    from importlib.metadata import version

    return version("crushstore")


def build_app(chosen: str | None) -> App:
    """The summaries are only for the list of commands: a chosen one shows its own docstring."""
    app = App(
        name="crushstore",
        help="Storage with no head node. To begin, run `crushstore up`.",
        version=_version,
        default_parameter=Parameter(negative=(), show_default=lambda value: str(value) if value else None),
    )
    for section, (title, rows) in enumerate(COMMANDS.items()):
        group = Group(title, sort_key=section)
        for position, (name, target, summary) in enumerate(rows):
            if name == chosen:
                app.command(target, name=name)
            elif chosen is None:
                app.command(target, name=name, help=summary, group=group, sort_key=position)
    return app


def _take_leading_directory(arguments: list[str]) -> list[str]:
    """`--dir` belongs to each command, and people also type it before the command."""
    if len(arguments) > 2 and arguments[0] == "--dir":
        os.environ["CRUSHSTORE_DIR"] = arguments[1]
        return arguments[2:]
    if len(arguments) > 1 and arguments[0].startswith("--dir="):
        os.environ["CRUSHSTORE_DIR"] = arguments[0].removeprefix("--dir=")
        return arguments[1:]
    return arguments


def _refuse_unknown_command(name: str) -> None:
    """cyclopts would import every command to make its own suggestion."""
    names = [row[0] for rows in COMMANDS.values() for row in rows]
    if name not in names:
        from difflib import get_close_matches

        hint = "".join(f" Did you mean {match}?" for match in get_close_matches(name, names, 1))
        _fail(f"there is no command {name!r}.{hint}\nFor the list, run: crushstore --help", EXIT_USAGE)


def _run(arguments: list[str]) -> int:
    chosen = arguments[0] if arguments and not arguments[0].startswith("-") else None
    if chosen is not None:
        _refuse_unknown_command(chosen)
    command, bound, _ = build_app(chosen).parse_args(arguments, print_error=False, exit_on_error=False)
    result = command(*bound.args, **bound.kwargs)
    if inspect.iscoroutine(result):
        result = uvloop.run(result)
    sys.stdout.flush()
    # Spares the collector its passes over every module at exit, which are a tenth of a short command's time.
    gc.freeze()
    return result if isinstance(result, int) else 0


def _fail(message: str, code: int) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(code)


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    try:
        sys.exit(_run(_take_leading_directory(list(sys.argv[1:] if arguments is None else arguments))))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as raised:
        if os.environ.get("CRUSHSTORE_DEBUG"):
            raise
        match _first_cause(raised):
            case BrokenPipeError():
                # The reader has gone, as with `| head`. Python would complain again when it flushes at exit.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                sys.exit(128 + signal.SIGPIPE)
            case CycloptsError() as error:
                error.verbose = False
                command = " ".join(["crushstore", *(error.command_chain or ())])
                _fail(f"{error}\nFor usage, run: {command} --help", EXIT_USAGE)
            case CrushstoreError() as error:
                _fail(str(error), EXIT_FAILED)
            case OSError(strerror=str() as reason, filename=filename):
                _fail(reason if filename is None else f"{filename}: {reason}", EXIT_FAILED)
            case error:
                _fail(f"{error!r}\nThis is a bug. For a traceback, set CRUSHSTORE_DEBUG=1.", EXIT_FAILED)
