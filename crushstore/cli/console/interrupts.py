"""For commands that have something to undo."""

import signal


def unwind_on_termination() -> None:
    """Treat `kill` and a closed terminal as Ctrl-C, unless they are ignored, as under `nohup`."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
