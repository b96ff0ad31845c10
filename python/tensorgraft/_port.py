from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

from tensorgraft import _core, _inputs
from tensorgraft._options import GraftOptions, PathLike
from tensorgraft._running.keras_runner import KerasRunner
from tensorgraft._running.runner import Runner
from tensorgraft._saved_tensors import saved_form
from tensorgraft.errors import InvalidArgumentError

Adapter = Callable[[Any], Any]


class ComparedLayer(NamedTuple):
    """A module of the port, and the reference's that does the same work. The model's name is ""."""

    port: str
    reference: str
    error: float  # As a share of the reference's output. NaN where a layer is fused otherwise.
    status: str  # "same", "other layout" or "differs".
    cause: str  # Only for the first layer that goes wrong.


class Comparison:
    """Where two models part. Print it for a table."""

    def __init__(self, core: _core.Comparison) -> None:
        self._core = core
        self.layers = [ComparedLayer(*row) for row in core.layers]

    @property
    def ok(self) -> bool:
        """Whether the outputs agree."""
        return self._core.first is None

    @property
    def first(self) -> ComparedLayer | None:
        """The first layer that goes wrong."""
        return None if self._core.first is None else self.layers[self._core.first]

    @property
    def error(self) -> float:
        """The length of the difference between the outputs, as a share of the reference's."""
        return self._core.error

    @property
    def tolerance(self) -> float:
        return self._core.tolerance

    def report(self, path: PathLike, *, force: bool = False) -> None:
        """Writes an HTML page with the error by depth."""
        self._core.save_page(os.fsdecode(path), force)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self._core.text().rstrip()

    def __repr__(self) -> str:
        verdict = "ok" if self.first is None else f"first wrong at {self.first.port!r}"
        return f"<Comparison of {len(self.layers):,} layers, error {self.error:.1e}, {verdict}>"

    def _repr_html_(self) -> str:
        return self._core.html()


class Port:
    """How one model's weights become another's, with the proof. Print it for a summary."""

    def __init__(self, core: _core.Port) -> None:
        self._core = core
        # For the best trial, if its outputs did not agree.
        self.comparison = None if core.comparison is None else Comparison(core.comparison)

    @property
    def ok(self) -> bool:
        """Whether the outputs agree. If not, the model has the weights that it had before."""
        return not self._core.objection

    @property
    def rules(self) -> str:
        """The text of a rules file. It has only comments unless the rules are proved."""
        return self._core.rules()

    @property
    def options(self) -> GraftOptions:
        """The keywords that `graft` and `restore` need beside the rules. Mostly there are none."""
        needed = {"exclude": self._core.exclude, "accept": self._core.accept}
        return cast(GraftOptions, {key: words for key, words in needed.items() if words})

    @property
    def errors(self) -> list[float]:
        """Of the outputs: for the given inputs, and for others if those could be made."""
        return self._core.errors

    @property
    def kept(self) -> list[str]:
        """The model's tensors that have no source, such as its caches."""
        return self._core.kept

    @property
    def untested(self) -> list[str]:
        """The model's weights that no run used, and that were filled by their names and shapes."""
        return self._core.untested

    @property
    def unused(self) -> list[str]:
        """The reference's weights from which nothing comes."""
        return self._core.unused

    @property
    def trials(self) -> int:
        """How often the search ran the model. Most trials stop within its first block."""
        return self._core.trials

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Writes the rules, for `Checkpoint.rules` or `--rules`. Raises unless they are proved."""
        if not self._core.has_rules:
            cause = self._core.objection or "they would serve only these very weights"
            raise InvalidArgumentError(f"there are no rules to save: {cause}")
        self._core.save(os.fsdecode(path), force)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self._core.text().rstrip()

    def __repr__(self) -> str:
        return f"<Port: {self._core.objection or 'ok'}>"

    def _repr_html_(self) -> str:
        return self._core.html()


def runner_of(model: Any, inputs: Any, adapt: Adapter | None, widens: bool) -> Runner:
    if _inputs.is_keras_model(model):
        return KerasRunner(model, inputs, adapt)
    if not _inputs.is_torch_module(model):
        raise TypeError(f"only a torch module or a Keras model runs, not a {type(model).__name__}")
    from tensorgraft._running.torch_runner import TorchRunner

    return TorchRunner(model, inputs, adapt, widens)


@contextlib.contextmanager
def running(
    reference: Any, model: Any, inputs: Any, adapt: Adapter | None, *, widens: bool
) -> Iterator[tuple[Runner, Runner]]:
    runners = runner_of(reference, inputs, None, widens), runner_of(model, inputs, adapt, widens)
    with runners[0].borrowed(), runners[1].borrowed():
        if type(runners[0]) is not type(runners[1]):
            for runner in runners:
                runner.find_channels()
        yield runners


def compare(
    reference: Any,
    port: Any,
    inputs: Any,
    *,
    port_inputs: Adapter | None = None,
    tolerance: float | None = None,
) -> Comparison:
    """Runs two torch modules or Keras models, and finds the first layer of `port` that goes wrong.

    `inputs` is a tensor, a tuple of arguments or a dict of keywords. If the port takes other ones,
    `port_inputs` makes those from `inputs`. Both models are left as they were.
    """
    with running(reference, port, inputs, port_inputs, widens=False) as runners:
        return Comparison(_core.compare(*runners, tolerance))


def port(
    reference: Any,
    model: Any,
    inputs: Any,
    *,
    port_inputs: Adapter | None = None,
    tolerance: float | None = None,
) -> Port:
    """Fills `model` from `reference`, and settles by running both what names and shapes leave open.

    The arguments are those of `compare`. Unless the result is `ok`, the model is left as it was.
    """
    with running(reference, model, inputs, port_inputs, widens=True) as runners:
        core = _core.port(*runners, tolerance)
        if core.has_rules and (saved := saved_form(reference)):
            core.serve_saved_form(runners[0].weights, *saved)
        runners[1].keeps_weights = not core.objection
    return Port(core)
