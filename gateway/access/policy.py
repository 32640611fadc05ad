"""Moved to the library."""

from crushstore.access.policy import *  # noqa: F403
