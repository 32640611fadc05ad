"""Moved to the library."""

from crushstore.access.conditions import *  # noqa: F403
