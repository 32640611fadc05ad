"""Moved to the library."""

from crushstore.access.rules import *  # noqa: F403
