"""Object stores, through fsspec. The core calls these functions; src/io/remote/store.h has their
contracts. A backend makes single attempts, and this module adds threads, retries and errors."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from tensorgraft._stores.backend import (
    CONNECTIONS,
    Backend,
    Change,
    Info,
    Listing,
    UploadBody,
    UploadState,
    Writer,
)
from tensorgraft._stores.failures import attempt, is_denial

T = TypeVar("T")
# A URL, a ticket and the expected version.
_Rows = list[tuple[str, str, str | None]]

# The answer of a request that is done and has no result, since None means that it is not done.
_NOTHING = bytearray()


@functools.cache
def _threads_of(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CONNECTIONS, "tensorgraft")


def _threads() -> ThreadPoolExecutor:
    """The pool of this process. A forked child does not inherit its parent's threads."""
    return _threads_of(os.getpid())


def _backend(url: str) -> Backend:
    scheme = url.partition("://")[0]
    if scheme in ("s3", "s3a"):
        from tensorgraft._stores.s3 import S3

        return S3(url)
    if scheme in ("http", "https"):
        from tensorgraft._stores.web import Web

        return Web(url)
    if scheme.lower() == "webhdfs":
        from tensorgraft._stores.webhdfs import WebHdfs

        return WebHdfs(url)
    if scheme in ("file", "local"):
        from tensorgraft._stores.disk import Disk

        return Disk(url)
    return Backend(url)


class _Request:
    """Attempts in another thread. Cancelling it also ends a pause between them."""

    def __init__(
        self, threads: Executor, action: str, url: str, call: Callable[[], Any], again: bool = True
    ) -> None:
        self._cancelled = threading.Event()
        self.future = threads.submit(attempt, action, url, call, again, self._cancelled)

    def answer(self, seconds: float) -> bytearray | None:
        """The result, or None if it is not done within `seconds`."""
        return (self.future.result() or _NOTHING) if wait([self.future], seconds).done else None

    def cancel(self) -> bool:
        """False when it has begun, and so may still reach the store."""
        self._cancelled.set()
        return self.future.cancel()


def _each(action: str, call: Callable[[Backend, Change], T], rows: _Rows, scratch: str) -> list[T]:
    """Makes one call for each row, concurrently."""

    def one(url: str, ticket: str, expected: str | None) -> T:
        return attempt(action, url, lambda: call(_backend(url), Change(ticket, expected, scratch)))

    futures = [_threads().submit(one, *row) for row in rows]
    wait(futures)
    return [future.result() for future in futures]


def _unless_hidden(call: Callable[[], Any], missing: object, denied_is_none: bool) -> Any:
    try:
        return call()
    except (FileNotFoundError, NotADirectoryError):
        return missing
    except Exception as error:
        if denied_is_none and is_denial(error):
            return None
        raise


def info(url: str, is_named: bool) -> Info | None:
    def once() -> Info | None:
        found: Info | None = _unless_hidden(_backend(url).info, None, not is_named)
        return found

    return attempt("examine it", url, once)


def listing(url: str) -> Listing | None:
    def once() -> Listing | None:
        found: Listing | None = _unless_hidden(_backend(url).listing, {}, True)
        return found

    return attempt("list it", url, once)


def fetch(url: str, opened: tuple[Any, ...], offset: int, size: int) -> _Request:
    return _Request(
        _threads(), "read it", url, lambda: _backend(url).read(Info(*opened), offset, size)
    )


class _Upload:
    def __init__(self, url: str, writer: Writer) -> None:
        self._url, self._writer = url, writer
        self._threads = _threads() if writer.takes_any_order else ThreadPoolExecutor(1)
        self._parts: list[_Request] = []

    def _attempt(self, call: Callable[[], Any]) -> Any:
        return attempt("write it", self._url, call, again=self._writer.takes_any_order)

    def _write(self, number: int, part: UploadBody) -> None:
        self._writer.write(number, part)
        part.free()

    def send(self, content: bytes) -> _Request:
        write = functools.partial(self._write, len(self._parts), UploadBody(content))
        again = self._writer.takes_any_order
        self._parts.append(_Request(self._threads, "write it", self._url, write, again))
        return self._parts[-1]

    def finish(self) -> str:
        return str(self._attempt(self._writer.finish))

    def abort(self) -> None:
        # Wait for parts in flight: one that arrived after the abort would be kept and billed.
        wait([part.future for part in self._parts if not part.cancel()])
        self._attempt(self._writer.abort)


def upload(url: str, scratch: str) -> _Upload:
    return _Upload(url, attempt("write it", url, lambda: _backend(url).writer(scratch)))


def examine(rows: _Rows, scratch: str) -> list[UploadState]:
    return _each("examine it", lambda backend, change: backend.examine(change), rows, scratch)


def discard(rows: _Rows, scratch: str) -> None:
    _each("discard it", lambda backend, change: backend.discard(change), rows, scratch)


def sweep(urls: list[str], scratch: str, kept: str) -> None:
    attempt("remove it", scratch, lambda: _backend(scratch).sweep(urls, kept))


def put(url: str, content: bytes) -> None:
    attempt("write it", url, lambda: _backend(url).put(content))


def create(url: str, content: bytes, scratch: str) -> None:
    attempt("write it", url, lambda: _backend(url).create(content, scratch))


def publish(rows: _Rows, scratch: str) -> None:
    _each("publish it", lambda backend, change: backend.publish(change), rows, scratch)


def remove(rows: _Rows, scratch: str) -> None:
    _each("remove it", lambda backend, change: backend.remove(change), rows, scratch)
