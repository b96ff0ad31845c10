"""The generic backend, which works on every file system that fsspec has."""

from __future__ import annotations

import io
import posixpath
import secrets
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from tensorgraft import errors

CONNECTIONS = 32

# The fields in which stores give the version of an object, the most reliable first.
_VERSION_KEYS = (
    *("generation", "ETag", "etag", "blob_id", "sha", "mtime", "modificationTime"),
    *("LastModified", "last_modified", "modify", "created"),
)


class Info(NamedTuple):
    is_directory: bool
    size: int = 0
    version: str = ""
    is_pinned: bool = False


Listing = dict[str, Info | None]


class UploadBody(io.BytesIO):
    """One part of an upload, as a file object, which HTTP libraries send without copying it."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        # BytesIO shares `content` until its buffer is asked for. Copying now lets `content` go.
        self.getbuffer().release()

    def close(self) -> None:
        """Does nothing: HTTP libraries close a body once it is sent, but a retry may need it."""

    def free(self) -> None:
        """Releases the bytes now, since HTTP libraries keep a body alive in reference cycles."""
        with suppress(BufferError):
            super().close()


class Writer(Protocol):
    # Whether parts may be written concurrently, and retried.
    takes_any_order: bool

    def write(self, number: int, part: UploadBody) -> None: ...
    def finish(self) -> str: ...
    def abort(self) -> None: ...


def changed() -> errors.Error:
    return errors.DataLossError(
        "the file changed after it was opened. Wait until its writer is done"
    )


def ignores_ranges() -> errors.Error:
    return errors.UnimplementedError(
        "the server ignores requests for a range of bytes. Download the file first"
    )


def file_system(url: str, **options: Any) -> tuple[Any, str]:
    import fsspec

    try:
        files, path = fsspec.core.url_to_fs(url, **options)
    except ValueError as error:
        raise errors.InvalidArgumentError(f"fsspec does not take this URL: {error}") from None
    return files, path


class Backend:
    """Operations on one URL. A new object stays in the scratch directory until it is published."""

    def __init__(self, url: str) -> None:
        self.files, self.path = file_system(url)

    def describe(self, details: dict[str, Any]) -> Info:
        version = next((details[key] for key in _VERSION_KEYS if details.get(key)), "")
        if isinstance(version, datetime):
            version = version.timestamp()
        return Info(details["type"] == "directory", details.get("size") or 0, str(version))

    def info(self) -> Info:
        self.files.invalidate_cache(self.path)
        return self.describe(self.files.info(self.path))

    def listing(self) -> Listing | None:
        self.files.invalidate_cache(self.path)
        try:
            entries = self.files.ls(self.path, detail=True)
        except NotImplementedError:
            return None
        found: Listing = {}
        # Where a name is both a directory and a file, the file wins.
        for entry in sorted(entries, key=lambda entry: entry["type"] != "directory"):
            if entry["name"].strip("/") == self.path.strip("/"):
                continue
            is_link = entry.get("islink") or entry["type"] == "link"
            name = posixpath.basename(entry["name"].rstrip("/"))
            found[name] = None if is_link else self.describe(entry)
        return found

    def read(self, opened: Info, offset: int, size: int) -> bytearray:
        from fsspec import AbstractFileSystem

        # The plain cat_file goes through a file object, which would read megabytes ahead.
        is_plain = type(self.files).cat_file is AbstractFileSystem.cat_file
        options = {"cache_type": "none"} if is_plain and not self.files.async_impl else {}
        try:
            content = self.files.cat_file(self.path, start=offset, end=offset + size, **options)
        except FileNotFoundError:
            raise changed() from None
        if len(content) != size:
            raise ignores_ranges() if len(content) == opened.size else changed()
        return bytearray(content)

    def put(self, content: bytes) -> None:
        self.files.makedirs(self.files._parent(self.path), exist_ok=True)
        self.files.pipe_file(self.path, content)

    def remove(self) -> None:
        self.files.rm_file(self.path)

    def _staged(self, ticket: str, scratch: str) -> str:
        if not ticket.isalnum():
            raise errors.DataLossError("the record of its upload is damaged")
        return f"{file_system(scratch)[1]}/{ticket}"

    def writer(self, scratch: str) -> Writer:
        ticket = secrets.token_hex(8)
        return _FileWriter(self.files, self._staged(ticket, scratch), ticket)

    def holds(self, ticket: str, scratch: str) -> bool:
        self.files.invalidate_cache()
        return bool(self.files.exists(self._staged(ticket, scratch)))

    def publish(self, ticket: str, scratch: str) -> None:
        if self.holds(ticket, scratch):
            self.files.mv(self._staged(ticket, scratch), self.path)
        elif not self.files.exists(self.path):
            raise FileNotFoundError("its upload is gone")

    def discard(self, ticket: str, scratch: str) -> None:
        _remove_staged(self.files, self._staged(ticket, scratch))

    def sweep(self, urls: list[str]) -> None:
        """Removes the scratch directory, which is this backend's URL."""
        self.files.invalidate_cache()
        for path in self.files.find(self.path):
            self.files.rm_file(path)
        with suppress(OSError):
            self.files.rmdir(self.path)


def _remove_staged(files: Any, path: str) -> None:
    with suppress(OSError):
        files.rm_file(path)
        files.rmdir(files._parent(path))


class _FileWriter:
    takes_any_order = False

    def __init__(self, files: Any, path: str, ticket: str) -> None:
        files.makedirs(files._parent(path), exist_ok=True)
        self._files, self._path, self._ticket = files, path, ticket
        self._file = files.open(path, "wb")

    def write(self, number: int, part: UploadBody) -> None:
        self._file.write(part.getvalue())

    def finish(self) -> str:
        self._file.close()
        return self._ticket

    def abort(self) -> None:
        with suppress(Exception):
            self._file.close()
        _remove_staged(self._files, self._path)
