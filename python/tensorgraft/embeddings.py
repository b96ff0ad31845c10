"""Embedding tables, and their versions in Redis. The options are the flags of the commands.

>>> tg.embeddings.export("run7/", "redis://localhost", delta=True)
>>> reader = tg.embeddings.Reader("redis://localhost", follow=True)
>>> rows, found = reader.lookup("input_layer/user_id_embedding", [7, 42])
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tensorgraft import _core, errors
from tensorgraft._audit import Check
from tensorgraft._checkpoint import Checkpoint, Source, open_for_serving
from tensorgraft._cluster import run_job
from tensorgraft._embedding_reader import Lookup, Pooled, Reader
from tensorgraft._options import Globs, JobOptions, PathLike, check_names, job_of, listed
from tensorgraft._redis import RedisOptions, Table, path_text, redis_of, tables_of, version_name
from tensorgraft._selection import SelectionOptions, Strategy, selection_of
from tensorgraft._tensor import dtype_name

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from typing_extensions import Unpack

__all__ = [
    "ExportResult",
    "Lookup",
    "Pooled",
    "Reader",
    "Status",
    "Table",
    "Verification",
    "Version",
    "export",
    "promote",
    "prune",
    "rollback",
    "status",
    "tables",
    "verify",
    "versions",
]


class VerifyOptions(RedisOptions, JobOptions, SelectionOptions, total=False):
    version: str | int | None


class ExportOptions(VerifyOptions, total=False):
    cast: object  # A dtype or its name.
    layout: Literal["rows", "blocks"]
    ttl: float | None  # In seconds.
    delta: bool
    stage: bool
    dry_run: bool
    step: int | None
    metadata: Mapping[str, object] | None  # The values are recorded as text.
    executor: Executor | None  # Its workers each take a range of rows.
    resume: bool
    verify: bool
    ids_file: PathLike | None
    force: bool
    sync: bool
    accept: Globs  # The checks to close, each as "KIND" or "KIND=GLOB".


class ExportResult(NamedTuple):
    destination: str  # Without user and password.
    version: str | None  # None for a folder, and for a dry run of a version without a name.
    tables: list[Table]
    rows_written: int  # Fewer than all in a delta, or when the export was resumed.
    outcome: str = "exported"  # Or "staged"; "repeated" or "planned" when nothing was written.
    base: str | None = None  # The version that a delta was compared with.

    @property
    def checks(self) -> list[Check]:
        """Empty: an open check raises CheckError."""
        return []


class Version(NamedTuple):
    name: str
    state: str  # "complete", "unfinished" or "expired".
    live: bool
    created: int  # The Unix time.
    seconds_left: int | None
    layout: str
    tables: list[Table]
    rejected: bool = False  # Complete, but rolled back.
    staged: bool = False  # Complete, and waiting for promote().
    base: str | None = None  # The version that a delta was compared with.
    source: str | None = None
    step: int | None = None
    metadata: Mapping[str, str] = MappingProxyType({})
    dense: Sequence[str] = ()  # The names of its dense tensors.


class Status(NamedTuple):
    """True when a whole, fresh version is live."""

    live: Version | None
    age: int | None  # The seconds since its export.
    problems: list[str]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


class Verification(NamedTuple):
    """True when Redis and the checkpoint agree."""

    version: str
    rows_compared: int
    problems: list[tuple[str, str]]  # A table's name, and what is wrong with it.

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


def _version_of(row: Sequence[Any]) -> Version:
    *first, listed_tables, rejected, staged, base, (source, step, metadata), dense = row
    rest = [rejected, staged, base or None, source or None, step, metadata, dense]
    return Version._make([*first, tables_of(listed_tables), *rest])


def tables(
    source: Source, table: Globs = (), partition_strategy: Strategy = None, **options: Any
) -> list[Table]:
    """The tables of anything that `open` takes. `table` selects by glob, among all matrices.

    The other options are those of `export` that describe the checkpoint.
    """
    check_names(options, SelectionOptions)
    chosen: Any = {**options, "table": table, "partition_strategy": partition_strategy}
    return tables_of(_core.find_tables(open_for_serving(source)._core, selection_of(chosen)))


def _export_options(options: ExportOptions) -> _core.ExportOptions:
    core = _core.ExportOptions()
    core.redis = redis_of(options, ExportOptions)
    core.job = job_of(options, ExportOptions)
    core.version = version_name(options.get("version"))
    core.set_layout(options.get("layout", "rows"))
    if (ttl := options.get("ttl")) is not None:
        core.set_ttl(math.ceil(ttl))
    core.delta = bool(options.get("delta"))
    core.stage = bool(options.get("stage"))
    core.dry_run = bool(options.get("dry_run"))
    if (step := options.get("step")) is not None:
        core.step = int(step)
    core.metadata = {name: str(value) for name, value in (options.get("metadata") or {}).items()}
    core.resume = bool(options.get("resume"))
    core.verify = bool(options.get("verify"))
    core.ids_file = path_text(options.get("ids_file"))
    core.force = bool(options.get("force"))
    core.sync = bool(options.get("sync", True))
    core.accept = listed(options.get("accept"))
    return core


def _plan_export(checkpoint: Checkpoint, to: str, options: ExportOptions) -> _core.PlannedExport:
    selection = selection_of(options)
    if (dtype := options.get("cast")) is not None:
        selection.cast_side_tables(dtype_name(dtype))
    return _core.plan_export(checkpoint._core, selection, to, _export_options(options))


def export(source: Source, to: PathLike, **options: Unpack[ExportOptions]) -> ExportResult:
    """Writes the tables to a Redis URL as a new live version, or to a folder of .npy files."""
    checkpoint = open_for_serving(source)
    if (dtype := options.get("cast")) is not None:
        checkpoint = checkpoint.cast(dtype)
    destination, version, rows, written, outcome, base, notes = run_job(
        options.get("executor"), _plan_export, checkpoint, path_text(to), options
    )
    errors._warn(notes)
    return ExportResult(
        destination, version or None, tables_of(rows), written, outcome, base or None
    )


def versions(url: str, **options: Unpack[RedisOptions]) -> list[Version]:
    """Oldest first."""
    return [_version_of(row) for row in _core.list_versions(url, redis_of(options))]


def status(url: str, max_age: float | None = None, **options: Unpack[RedisOptions]) -> Status:
    """Whether a version is live, has all its keys, and was exported within `max_age` seconds."""
    limit = None if max_age is None else math.ceil(max_age)
    row, age, problems = _core.status(url, limit, redis_of(options))
    return Status(_version_of(row), age, problems) if row else Status(None, None, problems)


def promote(
    url: str, version: str | int | None = None, accept: Globs = (), **options: Unpack[RedisOptions]
) -> str:
    """Makes `version` live, or else the newest staged one. Returns its name."""
    return _core.promote(url, version_name(version), listed(accept), redis_of(options))


def rollback(url: str, version: str | int | None = None, **options: Unpack[RedisOptions]) -> str:
    """Makes `version` live, or else the last good one that was live before. Returns its name."""
    return _core.rollback(url, version_name(version), redis_of(options))


def prune(
    url: str,
    *versions: str | int,
    keep: int = 2,
    grace: float = 0,
    dry_run: bool = False,
    **options: Unpack[RedisOptions],
) -> list[str]:
    """Removes those versions, or else all but `keep`, from the live one back; never the live one.

    Returns their names. A version that was live within `grace` seconds stays. An export that may
    still be running goes only by name, or once a later one is live.
    """
    names = [*map(str, versions)]
    return _core.prune(url, redis_of(options), names, keep, dry_run, math.ceil(grace))


def verify(source: Source, url: str, **options: Unpack[VerifyOptions]) -> Verification:
    """Compares every row of a version with the checkpoint, cast and ordered as the export was."""
    redis, job = redis_of(options, VerifyOptions), job_of(options, VerifyOptions)
    version, selection = version_name(options.get("version")), selection_of(options)
    return Verification(
        *_core.verify_tables(open_for_serving(source)._core, url, redis, version, selection, job)
    )
