"""torch optimizers as part of the target of a graft. See src/graft/resume/live.h."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from typing import Any

from tensorgraft import _arrays, _core, _inputs
from tensorgraft._checkpoint import Checkpoint
from tensorgraft._inspect import other_values
from tensorgraft._live_torch import is_plain_module, state_of
from tensorgraft.errors import InvalidArgumentError

# These keys of a group list its parameters. All others are its settings.
PARAMETER_KEYS = ("params", "param_names")


def from_json(value: Any, like: Any) -> Any:
    """A saved setting in the type that it has in the live group, where JSON has lost that."""
    if isinstance(value, list):
        items = [from_json(item, None) for item in value]
        return items if isinstance(like, list) else tuple(items)
    if value in ("Infinity", "-Infinity", "NaN"):
        return float(value)
    # An object, such as a dtype, comes only as a description.
    return like if isinstance(value, str) and value.startswith("<") else value


class TorchOptimizers:
    def __init__(self, module: Any, optimizers: Any) -> None:
        """`optimizers` is one, or several by their keys in the source."""
        self._module = module
        is_one = not isinstance(optimizers, Mapping)
        self._optimizers = {"optimizer": optimizers} if is_one else dict(optimizers)
        for optimizer in self._optimizers.values():
            if not (is_plain_module(module) and hasattr(optimizer, "param_groups")):
                raise TypeError(
                    "optimizer= takes a torch optimizer, or a dict of them, for a torch module"
                )
        state = state_of(module)
        self._names = {id(tensor): name for name, tensor in reversed(state.items())}

    def _to_core(self, name: str, optimizer: Any) -> _core.LiveOptimizer:
        groups, parameters = [], []
        for number, group in enumerate(optimizer.param_groups):
            groups.append(
                {k: float(v) if isinstance(v, numbers.Real) else None for k, v in group.items()}
            )
            for parameter in group["params"]:
                if id(parameter) not in self._names:
                    raise InvalidArgumentError(
                        f"group {number} of the optimizer has a parameter of shape "
                        f"{list(parameter.shape)} that is not the model's. Restore a module that "
                        "holds them all, such as a ModuleDict"
                    )
                state = optimizer.state.get(parameter, {})
                slots = {k: _inputs.from_torch(v) for k, v in state.items() if _inputs.is_torch(v)}
                parameters.append(_core.LiveParameter(number, self._names[id(parameter)], slots))
        return _core.LiveOptimizer(name, groups, parameters)

    def added_to(self, model: _core.Checkpoint) -> _core.Checkpoint:
        """The model's checkpoint with the optimizers in it."""
        described = [self._to_core(*item) for item in self._optimizers.items()]
        return _core.with_live_optimizers(model, described)

    def read(
        self, source: Checkpoint, result: _core.Checkpoint, job: _core.Job
    ) -> Callable[[], None]:
        """Reads the new state, and returns the call that sets it once the model has been filled."""
        saved = SavedValues(source, job)
        handovers = _core.live_handovers(source._core, result)
        states = [
            (optimizer, self._state_dict(optimizer, handover, saved, result, job))
            for optimizer, handover in zip(self._optimizers.values(), handovers, strict=True)
        ]

        def assign() -> None:
            tensors = state_of(self._module)
            for optimizer, state in states:
                # Parameters that were on the meta device have been replaced.
                for group in optimizer.param_groups:
                    group["params"][:] = [tensors[self._names[id(old)]] for old in group["params"]]
                optimizer.load_state_dict(state)

        return assign

    @staticmethod
    def _state_dict(
        optimizer: Any,
        handover: _core.LiveHandover,
        saved: SavedValues,
        result: _core.Checkpoint,
        job: _core.Job,
    ) -> dict[str, Any]:
        own: dict[str, Any] = optimizer.state_dict()
        states, groups = dict(own["state"]), own["param_groups"]
        ids = [number for group in groups for number in group["params"]]
        taken = [pair for pair in zip(ids, handover.parameters, strict=True) if pair[1].source]
        slots = [result.at(name).tensor for _, one in taken for name in one.slots.values()]
        arrays = iter(_arrays.read(slots, "torch", job))
        for number, one in taken:
            states[number] = saved.scalars(one.source, {}) | {k: next(arrays) for k in one.slots}
        for group, number in zip(groups, handover.groups, strict=True):
            node = f"{handover.source}.param_groups.{number}"
            settings = saved.scalars(node, group) | saved.tensors(node)
            group |= {key: value for key, value in settings.items() if key not in PARAMETER_KEYS}
        return own | {"state": states}


class SavedValues:
    """What the dicts of a torch file hold, by their nodes."""

    def __init__(self, source: Checkpoint, job: _core.Job) -> None:
        self._source, self._job = source, job
        self._scalars: dict[str | None, dict[str, Any]] = {}
        for name, value in other_values(source).items():
            node, _, key = name.rpartition(".")
            self._scalars.setdefault(node, {})[key] = value

    def scalars(self, node: str | None, like: Mapping[str, Any]) -> dict[str, Any]:
        values = self._scalars.get(node, {})
        return {key: from_json(value, like.get(key)) for key, value in values.items()}

    def tensors(self, node: str) -> dict[str, Any]:
        """Such as a learning rate that is a tensor."""
        names = [name for name in self._source if name.rpartition(".")[0] == node]
        arrays = _arrays.read([self._source[name]._tensor for name in names], "torch", self._job)
        return {name.rpartition(".")[2]: array for name, array in zip(names, arrays, strict=True)}
