"""The errors that every layer shares."""


class CrushstoreError(Exception):
    """A failure whose message tells the user what happened and what to do next."""


class MethodError(CrushstoreError):
    """A method or a monitor refused a call. Nothing was changed.

    `code` is for programs, the message for people, and `detail` is whatever the caller needs to go on, encoded by
    the method's own family.
    """

    def __init__(self, code: str, message: str = "", detail: bytes = b"") -> None:
        super().__init__(message or code)
        self.code = code
        self.detail = detail

    def __reduce__(self) -> tuple[type[MethodError], tuple[str, str, bytes]]:
        return type(self), (self.code, str(self), self.detail)


class UnavailableError(CrushstoreError):
    """No answer came before the deadline. A write may or may not have taken effect."""


# Codes of MethodError that an OSD itself raises, whatever the method.
FULL = "Full"
DAMAGED = "Damaged"
TOO_LARGE = "TooLarge"
BAD_CALL = "BadCall"
BARRED = "Barred"
OUTDATED = "Outdated"  # The caller does not know a feature that the map lists.
NOT_UPGRADED = "NotUpgraded"  # The call needs a feature that the map does not list yet.

OUTDATED_MESSAGE = (
    "The cluster uses features that this program's release does not have. "
    "Upgrade crushstore on this host, and start the program again."
)
