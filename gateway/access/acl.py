"""Moved to the library."""

from crushstore.access.acl import *  # noqa: F403
