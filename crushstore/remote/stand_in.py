"""What the classes of this package share."""

from typing import TYPE_CHECKING, Any

from crushstore.errors import MethodError
from crushstore.namespace.model.codes import Code


class OnlyOnHostsError(MethodError, AttributeError):
    """Also an `AttributeError`, since `hasattr` and `getattr` with a default must go on working."""


def only_on_hosts(what: str = "this") -> MethodError:
    return OnlyOnHostsError(Code.NOT_SUPPORTED, f"{what} works only on one of the cluster's hosts, not after a login")


class StandIn:
    """It lacks the base class's ways to the OSDs, so an inherited method that needs one is refused."""

    __slots__ = ()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise only_on_hosts()
