"""One rotating log for each daemon."""

import logging
from logging.handlers import RotatingFileHandler
from pathlib import Path

LOG_BYTES = 8 << 20
OLD_LOGS = 3


def rotating_handler(path: Path, layout: str = "%(asctime)s %(message)s") -> logging.Handler:
    handler = RotatingFileHandler(path, maxBytes=LOG_BYTES, backupCount=OLD_LOGS, encoding="utf-8", delay=True)
    handler.setFormatter(logging.Formatter(layout))
    return handler


def daemon_log(logs: Path, name: str) -> logging.Logger:
    """Daemons put the time on their own lines."""
    log = logging.Logger(name)
    log.addHandler(rotating_handler(logs / f"{name}.log", "%(message)s"))
    return log
