from __future__ import annotations

import functools
import json
import os
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorgraft import _core, errors
from tensorgraft._audit import Check, Choice, audit_of
from tensorgraft._checkpoint import Checkpoint, SaveResult, Source, open, open_target
from tensorgraft._cluster import portable
from tensorgraft._options import GraftOptions, PathLike, SaveOptions, graft_options_of, listed

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from typing_extensions import Unpack


class GraftError(errors.CheckError):
    """A graft is not `ok`. The message is its report, and `report` the plan itself."""

    report: Graft | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A plan holds open files, and cannot follow the error to another process.
        return type(self), self.args


class GraftedTensor(NamedTuple):
    """What happens to one tensor of the target."""

    name: str
    status: str  # "restored", "resized", "kept", "missing" or "mismatch".
    source: str | None
    detail: str


class Graft:
    """The plan of a warm start. Print it for the report."""

    def __init__(
        self, core: _core.Graft, source: Checkpoint, target: Checkpoint, options: GraftOptions
    ) -> None:
        self._core, self._source, self._target, self._options = core, source, target, options
        self.tensors = [GraftedTensor(*row) for row in core.tensors]

    @property
    def ok(self) -> bool:
        """False when a check is open, nothing is restored or, without `partial`, not all fits."""
        return not self._core.objection

    @property
    def coverage(self) -> float:
        """The share of the target's weight elements that come from the source."""
        return self._core.coverage

    @property
    def unused(self) -> list[str]:
        """The source's tensors from which nothing comes."""
        return self._core.unused

    @property
    def left_out(self) -> list[str]:
        """The target's tensors that have neither a source nor values of their own."""
        return self._core.left_out

    @property
    def warnings(self) -> list[str]:
        return self._core.warnings

    @property
    def checks(self) -> list[Check]:
        """The open checks: each is a reason why the result may be wrong."""
        return audit_of(self.to_dict())[0]

    @property
    def suggestions(self) -> list[str]:
        """The command's flags that the files decide, each quoted for a shell."""
        return audit_of(self.to_dict())[1]

    @property
    def choices(self) -> list[Choice]:
        """What the files do not decide, with the flags for each answer."""
        return audit_of(self.to_dict())[2]

    def to_dict(self) -> Any:
        """What `tensorgraft graft --json` prints, parsed."""
        return json.loads(self._core.render(True))

    def checkpoint(self) -> Checkpoint:
        """The target with the source's values in it. Raises GraftError unless `ok`."""
        if not self.ok:
            error = GraftError(f"{self._core.objection}\n{self}")
            error.report = self
            error.checks, error.suggestions, error.choices = audit_of(self.to_dict())
            raise error
        origin = functools.partial(_grafted, self._source, self._target, self._options)
        return Checkpoint(self._core.result(), (origin, []))

    def save(
        self, path: PathLike, *, executor: Executor | None = None, **options: Unpack[SaveOptions]
    ) -> SaveResult:
        """`checkpoint().save(path)`. The checks that the graft accepted stay closed."""
        options["accept"] = listed(self._options.get("accept")) + listed(options.get("accept"))
        return self.checkpoint().save(path, executor=executor, **options)

    def report(self, path: PathLike) -> None:
        """Writes the plan as an HTML page, also when it is not `ok`.

        It replaces the page of an earlier graft, and raises AlreadyExistsError for any other file.
        """
        self._core.save_page(self._source._core, self._target._core, os.fsdecode(path))

    def __str__(self) -> str:
        return self._core.render(False).rstrip()

    def __repr__(self) -> str:
        verdict = self._core.objection or "ok"
        return f"<Graft of {len(self.tensors):,} tensors, coverage {self.coverage:.1%}, {verdict}>"

    def _repr_html_(self) -> str:
        found = self.to_dict()
        origins = {tensor["name"]: tensor["origins"] for tensor in found["edited"]}
        return self._core.html(origins, found["conditions"], found["notes"])


def graft(src: Source, into: Source, **options: Unpack[GraftOptions]) -> Graft:
    """Plans `into` with the values of `src` in it. Each is anything that `open` takes.

    `into` may also be a transformers config.json, or a folder that has one and no weights. The
    options are those of `tensorgraft graft`. An incomplete plan raises only once it is saved.
    """
    source = open(src)
    target, kept = open_target(into, source), portable(options)
    core = _core.Graft.plan(source._core, target._core, graft_options_of(options | kept))
    plan = Graft(core, source, target, kept)
    errors._warn(warning for warning in plan.warnings if warning not in source._core.notes)
    return plan


def _grafted(source: Checkpoint, target: Checkpoint, options: GraftOptions) -> Checkpoint:
    return graft(source, target, **options).checkpoint()
