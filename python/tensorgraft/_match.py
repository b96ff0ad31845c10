from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorgraft import _core
from tensorgraft._checkpoint import Source, open, open_target
from tensorgraft._options import JobOptions, PathLike, job_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


class MatchedPair(NamedTuple):
    """Where one tensor of the target comes from."""

    target: str
    sources: list[str]  # In the order joined.
    op: str  # "copy", "transpose", "concat", "split", "stack", "unstack", "resize" or "compute".
    evidence: str


class MatchChoice(NamedTuple):
    """A layout that the files do not show. The rules assume the usual one."""

    targets: list[str]
    question: str
    options: dict[str, str]  # Whole rules files, by the condition under which each is right.


class Match:
    """The rules that make one model's tensors fit another's. Print it to read them."""

    def __init__(self, core: _core.Match) -> None:
        self._core = core
        self.pairs = [MatchedPair(*row) for row in core.pairs]

    @property
    def unmatched(self) -> list[str]:
        """The target's weights that have no sure source."""
        return self._core.unmatched

    @property
    def unused(self) -> list[str]:
        """The source's weights that no weight of the target takes."""
        return self._core.unused

    @property
    def warnings(self) -> list[str]:
        """Changes that the values may need, which their shapes cannot show."""
        return self._core.warnings

    @property
    def choices(self) -> list[MatchChoice]:
        """The warnings about pairs, with the rules for the other layouts."""
        return [
            MatchChoice(
                choice["targets"],
                choice["question"],
                {option["when"]: option["rules"] for option in choice["options"]},
            )
            for choice in self.to_dict()["choices"]
        ]

    @property
    def rules(self) -> str:
        """The text of a rules file, with the evidence and the candidates in comments."""
        return self._core.rules

    def to_dict(self) -> Any:
        """What `tensorgraft match --json` prints, parsed."""
        return json.loads(self._core.json())

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Writes the rules, for `Checkpoint.rules` or `--rules`."""
        self._core.save(os.fsdecode(path), force)

    def __str__(self) -> str:
        return self.rules.rstrip()

    def __repr__(self) -> str:
        return f"<Match: {self._core.summary}>"

    def _repr_html_(self) -> str:
        return self._core.html()


def match(
    src: Source, target: Source, *, values: bool = True, **options: Unpack[JobOptions]
) -> Match:
    """Infers the edits that make `src` fit `target`. Each is anything that `open` takes.

    `target` may also be a transformers config, as in `graft`. With `values=False` it goes by names
    and shapes alone.
    """
    job, source = job_of(options, JobOptions), open(src)
    return Match(_core.Match.infer(source._core, open_target(target, source)._core, values, job))
