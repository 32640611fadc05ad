"""Shows that a safety test fails once its guard is taken out. Guards are taken out by patching functions."""

import functools
import sys
from types import FunctionType, ModuleType

import pytest

from crushstore.errors import CrushstoreError
from osd.methods.dispatch import METHODS


class Patcher:
    def __init__(self, patch):
        self._patch = patch
        self.set_item = patch.setitem

    def set(self, owner, name, value):
        """A module's function is also replaced wherever it was imported by name."""
        real = getattr(owner, name)
        self._patch.setattr(owner, name, value)
        if isinstance(owner, ModuleType) and isinstance(real, FunctionType):
            for module in list(sys.modules.values()):
                if getattr(module, "__dict__", {}).get(name) is real:
                    self._patch.setattr(module, name, value)

    def around(self, owner, name):
        """Replace a function with the decorated one, which gets the real one as its first argument."""
        real = getattr(owner, name)
        return lambda wrapper: self.set(owner, name, lambda *args, **named: wrapper(real, *args, **named))

    def method(self, call_type):
        """Replace the OSD's method for a call. The decorated function gets the real method, the object and the call."""
        name = call_type.__name__
        _, decoder, real = METHODS[name]
        return lambda wrapper: self.set_item(METHODS, name, (call_type, decoder, functools.partial(wrapper, real)))


@functools.cache
def _pass_once(check, *arguments):
    check(*arguments)


def noticed_by(check, *arguments):
    """Turn `def test_x(patch)`, which removes a guard, into a test that `check` passes before and fails after."""

    def decorate(remove_guard):
        def test(monkeypatch):
            _pass_once(check, *arguments)
            remove_guard(Patcher(monkeypatch))
            with pytest.raises((AssertionError, CrushstoreError, pytest.fail.Exception)):
                check(*arguments)

        return test

    return decorate
