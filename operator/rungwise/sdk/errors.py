"""What can go wrong, besides a SpecError."""

from rungwise.api.errors import ManifestError as ManifestError
from rungwise.api.errors import RungwiseError as RungwiseError


class FunctionError(RungwiseError):
    """The function that was given to `tune` cannot be sent to its trials, or they cannot load it."""


class NotFound(RungwiseError):
    """There is no such Tuning or trial."""


class NoResult(RungwiseError):
    """No trial has given a value."""


class Refused(RungwiseError):
    """The cluster, or the local folder, cannot be reached or will not do it. `code` is the HTTP status, or 0."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code
