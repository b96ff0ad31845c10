"""Makes inputs of the files that the tests' samples write. folder.h gives an input's form."""

import contextlib
import io
import struct
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")


def in_scratch(work: Callable[[], Result]) -> Result:
    """Runs `work` in an empty directory, which is then removed."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        return work()


def content_of(write: Callable[[], str], suffix: str = "") -> bytes:
    """`write` returns the path of the file, less its suffix."""
    return in_scratch(lambda: Path(write() + suffix).read_bytes())


def joined(sections: Iterable[tuple[bytes, bytes]]) -> bytes:
    """One input of several names, each with its content."""
    return b"@@@@".join(item for section in sections for item in section)


def without_checksums(archive: bytes) -> bytes:
    """A CRC of 0 counts as not recorded, so mutations reach what lies behind it."""
    for member in zipfile.ZipFile(io.BytesIO(archive)).infolist():
        archive = archive.replace(struct.pack("<I", member.CRC), bytes(4))
    return archive
