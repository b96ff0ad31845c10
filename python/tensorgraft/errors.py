"""One exception class for each kind of fault. Each is also the built-in that Python would raise."""

import json
import sys
import warnings
from collections.abc import Iterable, Sequence

from tensorgraft._audit import Check, Choice, audit_of


class Error(Exception):
    """The base of all. `file` and `tensor` say where the fault is, when that is known."""

    kind = "internal"
    file: str | None = None
    tensor: str | None = None

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return Exception.__str__(self)


class NotFoundError(Error, LookupError):
    """An edit, a glob or a map names what is not there."""

    kind = "not_found"


class MissingFileError(NotFoundError, FileNotFoundError):
    """There is no such checkpoint, or one of its files is missing."""


class UnknownTensorError(NotFoundError, KeyError):
    """There is no such tensor. The message has the nearest names."""


class InvalidArgumentError(Error, ValueError):
    """The request makes no sense for this checkpoint."""

    kind = "invalid_argument"


class CheckError(InvalidArgumentError):
    """A check is open, so nothing was written. The message is the whole audit as text."""

    checks: Sequence[Check] = ()
    suggestions: Sequence[str] = ()
    choices: Sequence[Choice] = ()


class DataLossError(Error):
    """A file is truncated, damaged or not a checkpoint."""

    kind = "data_loss"


class UnimplementedError(Error, NotImplementedError):
    """A valid file or request that is not supported, such as a dtype that a format lacks."""

    kind = "unimplemented"


class LimitExceededError(Error):
    """A file is past one of the documented limits."""

    kind = "limit_exceeded"


class AlreadyExistsError(Error, FileExistsError):
    """The output exists and `force` is not set, or another process is writing it."""

    kind = "already_exists"


class InputOutputError(Error, OSError):
    """The operating system or a server refused."""

    kind = "io"


class Note(UserWarning):
    """What the command would print as a note or a warning."""


def _from_core(message: str, details: str) -> Error:
    """`details` is what the command would print for the error with `--json`."""
    found = json.loads(details)
    if "checks" in found:
        stopped = CheckError(message)
        stopped.checks, stopped.suggestions, stopped.choices = audit_of(found)
        return stopped
    about = found["error"]
    classes = {subclass.kind: subclass for subclass in reversed(Error.__subclasses__())}
    error = classes.get(about["kind"], Error)(message)
    error.kind, error.file, error.tensor = about["kind"], about["file"], about["tensor"]
    return error


def _as(subclass: type[Error], error: Error) -> Error:
    narrower = subclass(*error.args)
    narrower.file, narrower.tensor = error.file, error.tensor
    return narrower


def _warn(notes: Iterable[str]) -> None:
    """Gives each note as a warning, attributed to the caller's line outside this package."""
    level = 1
    while sys._getframe(level - 1).f_globals.get("__name__", "").startswith("tensorgraft."):
        level += 1
    for note in notes:
        warnings.warn(note, Note, stacklevel=level)
