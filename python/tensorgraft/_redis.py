"""What the functions and the reader of `tg.embeddings` share."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from typing import Any, NamedTuple, TypedDict

from tensorgraft import _core, errors
from tensorgraft._options import PathLike, check_names


class RedisOptions(TypedDict, total=False):
    prefix: str
    password: str | None  # Else the URL's, or $TENSORGRAFT_REDIS_PASSWORD.
    timeout: float  # In seconds.
    cacert: PathLike | None
    cert: PathLike | None
    key: PathLike | None


class Table(NamedTuple):
    """An embedding table. Its id is its index in the list that holds it."""

    name: str
    dtype: str
    rows: int
    dim: int
    partition_strategy: str | None  # None for a key-value table.
    has_string_keys: bool = False
    has_vocabulary: bool = False


def tables_of(rows: Iterable[tuple[str, str, int, int, str | None, bool, bool]]) -> list[Table]:
    return [Table(*row) for row in rows]


def path_text(path: PathLike | None) -> str:
    return "" if path is None else os.fsdecode(path)


def version_name(version: str | int | None) -> str:
    if version == "":
        raise errors.InvalidArgumentError("the version is empty")
    return "" if version is None else str(version)


def redis_of(options: RedisOptions, known: Any = RedisOptions) -> _core.RedisOptions:
    """`known` is the class of all the options that the caller takes."""
    check_names(options, known)
    redis = _core.RedisOptions()
    redis.prefix = options.get("prefix", redis.prefix)
    redis.password = options.get("password") or ""
    redis.ca_file = path_text(options.get("cacert"))
    redis.cert_file = path_text(options.get("cert"))
    redis.key_file = path_text(options.get("key"))
    if "timeout" in options:
        redis.set_timeout(math.ceil(options["timeout"] * 1000))
    return redis
