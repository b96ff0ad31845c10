"""Reads the response to an HTTP range request, after checking its range and its version."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensorgraft._stores.backend import Info, changed, ignores_ranges


def range_header(offset: int, size: int) -> str:
    return f"bytes={offset}-{offset + size - 1}"


def version_in(headers: Mapping[str, str]) -> str:
    return headers.get("etag", "").strip('"') or headers.get("last-modified", "")


async def receive(
    headers: Mapping[str, str], body: Any, opened: Info, offset: int, size: int
) -> bytearray:
    """`body` is a stream, which is not read unless the headers are right."""
    span, _, total = headers.get("content-range", "").partition("/")
    if version_in(headers) != opened.version or total not in ("", "*", str(opened.size)):
        raise changed()
    is_whole = not span and size == opened.size
    if not is_whole and span != f"bytes {offset}-{offset + size - 1}":
        raise ignores_ranges()
    content = bytearray(size)
    view = memoryview(content)
    while chunk := await body.read(len(view) or 1):
        if len(chunk) > len(view):
            raise changed()
        view[: len(chunk)] = chunk
        view = view[len(chunk) :]
    if view:
        raise ConnectionError("the answer broke off")
    return content
