"""Looking inside, comparing, checking and averaging. A source is anything that `open` takes."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorgraft import _core, errors
from tensorgraft._checkpoint import Checkpoint, Source, open
from tensorgraft._options import JobOptions, PathLike, job_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Statistics(NamedTuple):
    """`min`, `max`, `mean` and `std` cover the finite values, and are None without any."""

    min: float | None
    max: float | None
    mean: float | None
    std: float | None  # Of the population.
    nan: int
    inf: int
    zeros: int


class StatisticsByName(dict[str, Statistics]):
    """A plain dict, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        return _core.stats_html(list(self.items()))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """IPython stores this text beside the table, so it is about as short."""
        shown = dict(itertools.islice(self.items(), 40))
        printer.pretty(shown)
        if len(shown) < len(self):
            printer.text(f" and {len(self) - len(shown):,} more")


class Change(NamedTuple):
    """How one tensor differs. The numbers are None where no distance can be measured."""

    what: str
    differing: int | None = None
    largest: float | None = None  # The largest |a - b|.
    relative: float | None = None  # ||a - b|| / ||b||


class Problem(NamedTuple):
    file: str
    tensor: str | None
    cause: str


class _Result:
    def __init__(self, text: str, json_text: str, html: str) -> None:
        self._text = text.rstrip()
        self._json = json.loads(json_text)
        self._html = html

    def to_dict(self) -> Any:
        """What the command prints with `--json`, parsed."""
        return self._json

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._text.splitlines()[-1].strip()}>"

    def _repr_html_(self) -> str:
        return self._html


class Diff(_Result):
    """How two checkpoints differ. Print it for the report."""

    def __init__(self, text: str, json_text: str, html: str) -> None:
        super().__init__(text, json_text, html)
        self.equal: bool = self._json["equal"]
        # Worst first.
        self.changed = {row["name"]: _change_of(row) for row in self._json["changes"]}
        self.renamed: dict[str, str] = {row["from"]: row["to"] for row in self._json["renamed"]}
        self.only_a: list[str] = self._json["only_a"]
        self.only_b: list[str] = self._json["only_b"]

    def __bool__(self) -> bool:
        raise TypeError("a Diff is neither true nor false; ask for its `equal`")


class Verification(_Result):
    """What is wrong with some checkpoints. True when nothing is. Print it for the report."""

    def __init__(self, text: str, json_text: str, html: str) -> None:
        super().__init__(text, json_text, html)
        self.ok: bool = self._json["ok"]
        self.problems = [Problem(**row) for row in self._json["problems"]]

    def __bool__(self) -> bool:
        return self.ok


def _change_of(row: dict[str, Any]) -> Change:
    if "differing" not in row:
        return Change(row["what"])
    return Change(row["what"], row["differing"], float(row["largest"]), float(row["relative"]))


def show(
    source: Source,
    name: str = "",
    slice: str = "",
    *,
    all: bool = False,
    **options: Unpack[JobOptions],
) -> str:
    """What `tensorgraft show` prints: a tensor, or values that are no tensors."""
    return _core.show(open(source)._core, name, slice, all, False, job_of(options)).rstrip("\n")


def other_values(source: Source) -> dict[str, Any]:
    """The values that are no tensors, by name, as JSON has them: epoch, settings, metadata."""
    shown = _core.show(open(source)._core, "", "", False, True, job_of({}))
    values = json.loads(shown)["values"]
    return values if isinstance(values, dict) else {"": values}


def stats(source: Source, *globs: str, **options: Unpack[JobOptions]) -> dict[str, Statistics]:
    """The statistics of each numeric tensor that the globs match, or of all."""
    rows = json.loads(_core.stats(open(source)._core, globs, job_of(options)))["tensors"]
    return StatisticsByName(
        (row["name"], Statistics(*(row[field] for field in Statistics._fields)))
        for row in rows
        if row["nan"] is not None
    )


def diff(
    a: Source, b: Source, *, atol: float = 0, rtol: float = 0, **options: Unpack[JobOptions]
) -> Diff:
    """Compares by value. Two differ when |a - b| > atol + rtol * |b|; NaN equals NaN."""
    result = Diff(*_core.diff(open(a)._core, open(b)._core, atol, rtol, job_of(options)))
    errors._warn(result.to_dict()["notes"])
    return result


def verify(
    path: PathLike, *more: PathLike, values: bool = False, **options: Unpack[JobOptions]
) -> Verification:
    """Reads checkpoints in full and lists every problem. With `values`, NaN and Inf count too."""
    paths = [os.fsdecode(each) for each in (path, *more)]
    return Verification(*_core.verify_paths(paths, values, job_of(options)))


def salvage(path: PathLike, **options: Unpack[JobOptions]) -> tuple[Checkpoint, list[Problem]]:
    """The intact tensors of a damaged checkpoint, and the problems that lost the others."""
    core, problems = _core.salvage(os.fsdecode(path), job_of(options))
    errors._warn(core.notes)
    return Checkpoint(core), [Problem(*problem) for problem in problems]


def average(sources: Iterable[Source], weights: Sequence[float] | None = None) -> Checkpoint:
    """The lazy mean of checkpoints. Dtypes, integers and extras are those of the last.

    Where indices, keys, masks or scales differ, loading or saving the mean raises CheckError.
    """
    if isinstance(sources, (str, bytes, os.PathLike, Checkpoint)):
        raise TypeError("give a list of checkpoints")
    inputs = [open(source)._core for source in sources]
    core = _core.average(inputs, [] if weights is None else [float(each) for each in weights])
    errors._warn(core.notes[len(inputs[-1].notes) :])
    return Checkpoint(core)


def report(
    source: Source,
    other: Source | None = None,
    *,
    output: PathLike,
    force: bool = False,
    **options: Unpack[JobOptions],
) -> None:
    """Writes one HTML page to explore a checkpoint, or to compare it with `other`."""
    compared = None if other is None else open(other)._core
    _core.report(open(source)._core, compared, os.fsdecode(output), force, job_of(options))
