"""Errors that name the field at fault."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError

from rungwise.api.reasons import Reason


class RungwiseError(Exception):
    """Its message is meant for the user."""


class SpecError(ValueError):
    """A spec that cannot run. `path` is the field as a user would look for it, such as `spec.parameters[0].float`."""

    reason = Reason.INVALID_SPEC

    def __init__(self, path: str, message: str) -> None:
        super().__init__(f"{path}: {message}")
        self.path = path
        self.message = message


class Meaningless(SpecError):
    """The spec could run, but its result would mean nothing."""

    reason = Reason.AMBIGUOUS_RESULT


class RevisionChanged(SpecError, RungwiseError):
    """What trials run has changed under a search with results, and nobody has said whether those still count."""

    reason = Reason.REVISION_CHANGED

    def __init__(self, message: str) -> None:
        super().__init__("spec", message)
        self.args = (message,)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about `name`, or nothing if no known name is close."""
    matches = get_close_matches(name[:128], list(known), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def first_problem(error: ValidationError, root: str) -> SpecError:
    problem = error.errors(include_url=False, include_input=False)[0]
    steps = (f"[{part}]" if isinstance(part, int) else f".{part[:128]}" for part in problem["loc"] if part != "[key]")
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "string_pattern_mismatch" and problem["loc"][-1] == "name":
        message = "must be letters, digits, _ and -, with single . / or @ between them, and at most ++ in front."
    return SpecError((root + "".join(steps)).lstrip("."), message)


class ManifestError(RungwiseError):
    """A file or folder that was given cannot be used."""
