"""Retries the transient failures of a store, and turns the others into tensorgraft's errors."""

from __future__ import annotations

import errno
import os
import random
import re
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from tensorgraft import _core, errors

T = TypeVar("T")

# The pauses double, and add up to about 12 seconds.
_ATTEMPTS = 9
_FIRST_PAUSE = 0.05
_PERMANENT = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_PERMANENT_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.ENAMETOOLONG, errno.EEXIST)
# Transient errors are matched by class name, since each store's library has its own classes.
_TRANSIENT = re.compile("Connect|Timeout|Payload|Protocol|Incomplete|HTTPClient|ResponseStreaming")
_EXTRA = ("fsspec", "s3fs", "aiobotocore", "botocore", "aiohttp")
_SECRET_VARIABLE = re.compile("SECRET|TOKEN|PASSWORD|_KEY|CONNECTION_STRING")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    """The status of the HTTP response that caused the error, if there was one."""
    for cause in _chain(error):
        response = getattr(cause, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(response, "status_code", getattr(cause, "status", None))
        if isinstance(status, int) and status >= 400:
            return status
    return None


def is_denial(error: Exception) -> bool:
    return isinstance(error, PermissionError) or _status(error) in (400, 401, 403)


def _is_transient(error: Exception) -> bool:
    if isinstance(error, errors.Error):
        return False
    if (status := _status(error)) is not None:
        # S3 answers a stalled upload with 400 and the code RequestTimeout.
        return status >= 500 or status in (408, 429) or "RequestTimeout" in str(error.__cause__)
    names = " ".join(kind.__name__ for cause in _chain(error) for kind in type(cause).__mro__)
    if isinstance(error, _PERMANENT) or "Certificate" in names:
        return False
    is_system = isinstance(error, OSError) and error.errno not in _PERMANENT_CODES
    return is_system or _TRANSIENT.search(names) is not None


def _without_secrets(message: str, url: str) -> str:
    _, login, tail = _core.split_url(url)
    secrets = [login, tail, login.rstrip("@").partition(":")[2], *tail.split("&")]
    secrets += [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    message = _core.without_credentials(message)
    for secret in filter(lambda secret: len(secret) >= 6, map(str.strip, secrets)):
        message = message.replace(secret, "***")
    return message


def _is_in_extra(error: ImportError) -> bool:
    """Whether the extra `remote` has the missing module. fsspec names the package for others."""
    modules = (cause.name or "" for cause in _chain(error) if isinstance(cause, ImportError))
    return any(module.partition(".")[0] in _EXTRA for module in modules)


def _translated(action: str, url: str, error: Exception) -> errors.Error:
    cause = _without_secrets(str(error), url).rstrip(".") or type(error).__name__
    if isinstance(error, errors.Error):
        return type(error)(cause)
    if isinstance(error, ImportError):
        message = f"a package is missing ({cause})"
        if _is_in_extra(error):
            message += ". URLs need: pip install 'tensorgraft[remote]'"
        return errors.UnimplementedError(message)
    if is_denial(error) or "Credential" in type(error).__name__:
        cause += ". Check the store's credentials and endpoint"
    kind = errors.NotFoundError if isinstance(error, FileNotFoundError) else errors.InputOutputError
    return kind(f"cannot {action}: {cause}")


def attempt(action: str, url: str, call: Callable[[], T], again: bool = True) -> T:
    """Raises only tensorgraft's errors, which hold no secrets, not even in their context."""
    number = 0
    while True:
        number += 1
        try:
            return call()
        except Exception as error:
            if not again or number == _ATTEMPTS or not _is_transient(error):
                failure = _translated(action, url, error)
                break
        time.sleep(_FIRST_PAUSE * 2 ** (number - 1) * random.uniform(0.5, 1.5))
    failure.file = _core.split_url(url)[0]
    raise failure
