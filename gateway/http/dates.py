"""Moved to the library."""

from crushstore.wire.dates import *  # noqa: F403
