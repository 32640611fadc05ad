"""Moved to the library."""

from crushstore.access.actions import *  # noqa: F403
