"""TensorFlow variables or a Keras model as one side of a graft."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

from tensorgraft import _core, _inputs, _live_keras
from tensorgraft._options import Framework
from tensorgraft._tensor import dtype_name
from tensorgraft.errors import Error, InvalidArgumentError


def slice_info(variable: Any) -> Any:
    """Where a part lies in its partitioned variable; None for a whole variable."""
    return getattr(variable, "_save_slice_info", None)


def parts_of(variable: Any) -> list[Any]:
    is_partitioned = isinstance(variable, list | tuple) or hasattr(variable, "_get_variable_list")
    return list(variable) if is_partitioned else [variable]


def flatten(variables: Iterable[Any]) -> list[Any]:
    """Each variable once, with partitioned ones as their parts."""
    return list({id(part): part for item in variables for part in parts_of(item)}.values())


def describe(variable: Any) -> _core.Variable:
    # The name of a Keras 3 variable is only the last segment of its path.
    return _core.Variable(
        getattr(variable, "path", None) or variable.name, slice_info(variable) is not None
    )


def is_in_graph(variable: Any) -> bool:
    """Whether it is a graph-mode variable, whose value lives in a session."""
    initializer = getattr(variable, "initializer", None)
    return hasattr(initializer, "graph")


def by_name(model: Any, *, random_state: bool = True) -> dict[str, list[Any]]:
    """The parts of each variable. `random_state` keeps the seeds of a Keras model's layers."""
    if _inputs.is_keras_model(model):
        model = _live_keras.variables_of(model, random_state=random_state)
    variables = flatten(
        model.values() if isinstance(model, Mapping) else getattr(model, "variables", model)
    )
    for variable in variables:
        if not hasattr(variable, "assign"):
            kind = type(variable).__name__
            raise TypeError(f"restore takes a torch module or TensorFlow variables, not a {kind}")
    if isinstance(model, Mapping):
        return {name: parts_of(variable) for name, variable in model.items()}
    groups = _core.group_variables([describe(variable) for variable in variables])
    return {group.name: [variables[at] for at in group.members] for group in groups}


def spec_of(graph: Any) -> _core.Checkpoint | None:
    """The graph as a spec, which knows how it looks tables up and joins features."""
    with tempfile.NamedTemporaryFile(suffix=".meta") as file, graph.as_default():
        try:
            exported = sys.modules["tensorflow"].compat.v1.train.export_meta_graph(
                collection_list=["variables"]
            )
            file.write(exported.SerializeToString())
            file.flush()
            return _core.Checkpoint.open(file.name)
        except (ValueError, Error):  # It is over 2 GB, or leaves a variable's shape open.
            return None


class TensorFlowVariables:
    framework: Framework = "numpy"

    def __init__(self, model: Any, session: Any, *, random_state: bool = True) -> None:
        self._model = model
        self._parts = by_name(model, random_state=random_state)
        self._session = session
        if session is None and any(map(is_in_graph, flatten(self._parts.values()))):
            self._session = sys.modules["tensorflow"].compat.v1.get_default_session()
            if self._session is None:
                raise InvalidArgumentError("graph-mode variables need a session; pass session=")

    def _tensor(self, variable: Any) -> _core.Tensor:
        dtype = dtype_name(variable.dtype).removesuffix("_ref")

        def fetch() -> _core.Tensor:
            in_graph = is_in_graph(variable)
            return _inputs.from_numpy(self._session.run(variable) if in_graph else variable.numpy())

        return _core.Tensor.deferred(dtype, list(variable.shape), fetch)

    def checkpoint(self) -> _core.Checkpoint:
        entries = []
        for name, parts in self._parts.items():
            infos = [slice_info(part) for part in parts]
            if infos[0] is None:
                entries.append(_core.entry(name, self._tensor(parts[0]), 0, []))
                continue
            pieces = [
                (info.var_offset, self._tensor(part))
                for info, part in zip(infos, parts, strict=True)
            ]
            tensor = _core.Tensor.mosaic(infos[0].full_shape, pieces)
            entries.append(
                _core.entry(name, tensor, 0, [(i.var_offset, i.var_shape) for i in infos])
            )
        checkpoint = _core.Checkpoint.of(entries)
        if _inputs.is_keras_model(self._model):
            checkpoint = checkpoint.with_automatic_names(_live_keras.automatic_names(self._model))
            if config := _live_keras.config_of(self._model):
                names = {id(parts[0]): name for name, parts in self._parts.items()}
                layers = dict(_live_keras.layers_of(self._model, names))
                checkpoint = checkpoint.with_keras_config(config, layers)
        graph = self._session and spec_of(self._session.graph)
        return checkpoint.with_facts_of(graph) if graph else checkpoint

    def assign(self, values: Mapping[str, Any]) -> None:
        for name, whole in values.items():
            for part in self._parts[name]:
                value = whole
                if info := slice_info(part):
                    spans = zip(info.var_offset, info.var_shape, strict=True)
                    value = whole[tuple(slice(low, low + length) for low, length in spans)]
                if is_in_graph(part):
                    # Feeding the initializer adds no op, so a finalized graph works too.
                    self._session.run(part.initializer, {part.initializer.inputs[1]: value})
                else:
                    part.assign(value)

    def finish(self) -> None:
        """Nothing is pending: each variable was set as it came."""
