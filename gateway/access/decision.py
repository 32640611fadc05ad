"""Moved to the library."""

from crushstore.access.decision import *  # noqa: F403
