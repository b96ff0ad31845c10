"""Object stores, through fsspec. The core calls these functions; src/io/remote/store.h has their
contracts. A backend makes single attempts, and this module adds threads, retries and errors."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from tensorgraft._stores.backend import CONNECTIONS, Backend, Info, Listing, UploadBody, Writer
from tensorgraft._stores.failures import attempt, is_denial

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
    return Backend(url)


def _each(action: str, call: Callable[..., object], rows: Iterable[tuple[str, ...]]) -> None:
    """Makes one call for each row, concurrently. A row is a URL and further arguments."""

    def one(url: str, *more: str) -> None:
        attempt(action, url, lambda: call(_backend(url), *more))

    futures = [_threads().submit(one, *row) for row in rows]
    wait(futures)
    for future in futures:
        future.result()


def answer(future: Future[bytearray | None], seconds: float) -> bytearray | None:
    """The future's result, or None if it is not done within `seconds`."""
    return (future.result() or _NOTHING) if wait([future], seconds).done else None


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


def fetch(url: str, opened: tuple[Any, ...], offset: int, size: int) -> Future[bytearray]:
    return _threads().submit(
        attempt, "read it", url, lambda: _backend(url).read(Info(*opened), offset, size)
    )


class _Upload:
    def __init__(self, url: str, writer: Writer) -> None:
        self._url, self._writer = url, writer
        self._threads = _threads() if writer.takes_any_order else ThreadPoolExecutor(1)
        self._parts: list[Future[None]] = []

    def _attempt(self, call: Callable[[], Any]) -> Any:
        return attempt("write it", self._url, call, again=self._writer.takes_any_order)

    def _write(self, number: int, part: UploadBody) -> None:
        self._attempt(lambda: self._writer.write(number, part))
        part.free()

    def send(self, content: bytes) -> Future[None]:
        self._parts.append(self._threads.submit(self._write, len(self._parts), UploadBody(content)))
        return self._parts[-1]

    def finish(self) -> str:
        return str(self._attempt(self._writer.finish))

    def abort(self) -> None:
        # Wait for parts in flight: one that arrived after the abort would be kept and billed.
        wait([part for part in self._parts if not part.cancel()])
        self._attempt(self._writer.abort)


def upload(url: str, scratch: str) -> _Upload:
    return _Upload(url, attempt("write it", url, lambda: _backend(url).writer(scratch)))


def holds(url: str, ticket: str, scratch: str) -> bool:
    return attempt("examine it", url, lambda: _backend(url).holds(ticket, scratch))


def publish(objects: list[tuple[str, str]], scratch: str) -> None:
    _each("publish it", lambda backend, ticket: backend.publish(ticket, scratch), objects)


def discard(objects: list[tuple[str, str]], scratch: str) -> None:
    _each("discard it", lambda backend, ticket: backend.discard(ticket, scratch), objects)


def sweep(urls: list[str], scratch: str) -> None:
    attempt("remove it", scratch, lambda: _backend(scratch).sweep(urls))


def put(url: str, content: bytes) -> None:
    attempt("write it", url, lambda: _backend(url).put(content))


def remove(urls: list[str]) -> None:
    def if_there(backend: Backend) -> None:
        with suppress(FileNotFoundError):
            backend.remove()

    _each("remove it", if_there, [(url,) for url in urls])
