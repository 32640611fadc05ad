"""Moved to the library."""

from crushstore.access import *  # noqa: F403
