"""Storage with no head node.

with crushstore.connect() as store:
    store.create_bucket("notes").put("today.txt", b"hello")
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crushstore.blocking import Store as connect
    from crushstore.connecting import open_namespace as connect_async
    from crushstore.errors import CrushstoreError, MethodError, UnavailableError
    from crushstore.namespace.api import Namespace
    from crushstore.namespace.bucket import Bucket
    from crushstore.namespace.model.bucket_records import BucketSettings, LifecycleRule
    from crushstore.namespace.model.codes import Code
    from crushstore.namespace.model.records import IF_ABSENT, Change, Condition, Details, Head, Retention

__all__ = [
    "IF_ABSENT",
    "Bucket",
    "BucketSettings",
    "Change",
    "Code",
    "Condition",
    "CrushstoreError",
    "Details",
    "Head",
    "LifecycleRule",
    "MethodError",
    "Namespace",
    "Retention",
    "UnavailableError",
    "connect",
    "connect_async",
]

_ALIASES = {"connect": "Store", "connect_async": "open_namespace"}
_MODULES = (
    "errors",
    *(f"namespace.model.{name}" for name in ("codes", "records", "bucket_records")),
    "blocking",
)


def __getattr__(name: str) -> Any:
    """Import on first use, so that a command which needs none of this starts fast."""
    if name in __all__:
        for module in _MODULES:
            if value := getattr(importlib.import_module(f"crushstore.{module}"), _ALIASES.get(name, name), None):
                return value
    raise AttributeError(f"module 'crushstore' has no attribute {name!r}")
