"""A torch module as one side of a graft."""

from __future__ import annotations

import copy
import json
import sys
from collections.abc import Mapping
from typing import Any

from tensorgraft import _core, _inputs
from tensorgraft._options import Framework


def is_plain_module(model: object) -> bool:
    """Whether it is a torch module other than a Keras model on the torch backend."""
    return _inputs.is_torch_module(model) and not _inputs.is_keras_model(model)


def state_of(module: Any) -> dict[str, Any]:
    """The module's own tensors, not detached copies, by their names in a torch file."""
    return _inputs.tensors_in(module.state_dict(keep_vars=True))


def replaced(value: Any, name: str, new: Mapping[str, Any]) -> Any:
    """A copy of the state dict `value`, with the tensors that `new` names replaced."""
    if isinstance(value, Mapping):
        result: Any = copy.copy(value)
        for key, item in value.items():
            result[key] = replaced(item, f"{name}.{key}" if name else str(key), new)
        return result
    if type(value) in (list, tuple):
        return type(value)(replaced(item, f"{name}.{at}", new) for at, item in enumerate(value))
    return new.get(name, value)


def config_of(module: Any) -> str:
    """A transformers model's settings, such as its heads and its classes, as JSON, or empty."""
    to_json = getattr(getattr(module, "config", None), "to_json_string", None)
    config = json.loads(to_json()) if to_json else {}
    # A config names its class only once it has been saved.
    if config and hasattr(type(module), "config_class"):
        config["architectures"] = [type(module).__name__]
    adapter = getattr(module, "active_peft_config", None)
    if adapter is not None and hasattr(adapter, "to_dict"):
        # The base weights may hold the update already, or the model may run without it.
        flags = ("merged", "disable_adapters")
        is_added = not any(getattr(m, flag, 0) is True for m in module.modules() for flag in flags)
        config["peft_config"] = adapter.to_dict() | {"is_added": is_added}
    return json.dumps(config, default=str) if config else ""


def known_tables(module: Any, tensors: Mapping[str, Any]) -> dict[str, bool]:
    """Whether each of `tensors` is a table, for the weights of Embedding and Linear layers."""
    nn = sys.modules["torch"].nn
    tables: dict[int, list[str]] = {}
    linears = set()
    for path, layer in module.named_modules(remove_duplicate=False):
        if isinstance(layer, nn.Linear):
            linears.add(id(layer._parameters.get("weight")))
        elif isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            own = tables.setdefault(id(layer._parameters.get("weight")), [])
            own.append(f"{path}.weight".lstrip("."))
    known = {name: False for name, tensor in tensors.items() if id(tensor) in linears}
    # An output layer may share its weight with a table, and a wrapper may change the names.
    for name, tensor in tensors.items():
        if names := tables.get(id(tensor)):
            known[name] = name in names or not any(other in tensors for other in names)
    # The rest are weights that with_looked_up_rows() has computed.
    stored = set(map(id, tensors.values()))
    computed = (names for key, names in tables.items() if key not in stored)
    return known | {name: True for names in computed for name in names if name in tensors}


def with_looked_up_rows(module: Any, tensors: Mapping[str, Any]) -> dict[str, Any]:
    """`tensors`, in which each table has the rows that a lookup gives.

    Those are not the stored ones under `max_norm`, pruning or a parametrization.
    """
    torch = sys.modules["torch"]
    served = dict(tensors)
    for path, layer in module.named_modules():
        if not isinstance(layer, torch.nn.Embedding | torch.nn.EmbeddingBag):
            continue
        if "weight" in layer._parameters and layer.max_norm is None:
            continue
        with torch.no_grad():
            # Pruning and the old weight norm compute the weight in a hook of each call.
            layer(torch.zeros(0, 1, dtype=torch.long, device=layer.weight.device))
            rows = layer.weight.detach()
            if layer.max_norm is not None:
                rows = rows.renorm(layer.norm_type, 0, layer.max_norm)
        name = f"{path}.weight".lstrip(".")
        parts = (f"{name}_", f"{path}.parametrizations.weight.".lstrip("."))
        served = {key: value for key, value in served.items() if not key.startswith(parts)}
        served[name] = rows
    return served


class TorchModule:
    framework: Framework = "torch"

    def __init__(self, module: Any) -> None:
        self._module = module
        self._tensors = state_of(module)
        # Where each parameter and buffer is registered: in several places if it is tied.
        self._owners: dict[int, list[tuple[Any, str]]] = {}
        for owner in module.modules():
            for attribute, tensor in (*owner._parameters.items(), *owner._buffers.items()):
                self._owners.setdefault(id(tensor), []).append((owner, attribute))
        # Values that only load_state_dict can set, such as packed weights and extra state.
        self._pending: dict[str, Any] = {}

    def checkpoint(self) -> _core.Checkpoint:
        return _inputs.checkpoint_of(self._tensors, config_of(self._module))

    def assign(self, values: Mapping[str, Any]) -> None:
        torch = sys.modules["torch"]
        for name, value in values.items():
            tensor = self._tensors[name]
            if id(tensor) not in self._owners:
                self._pending[name] = value
            elif tensor.is_meta:
                # A meta tensor has no memory to fill, so it is replaced.
                is_parameter = isinstance(tensor, torch.nn.Parameter)
                new = torch.nn.Parameter(value, tensor.requires_grad) if is_parameter else value
                for owner, attribute in self._owners[id(tensor)]:
                    setattr(owner, attribute, new)
            else:
                is_sparse = tensor.layout != value.layout
                with torch.no_grad():
                    tensor.copy_(value.to_sparse(layout=tensor.layout) if is_sparse else value)

    def finish(self) -> None:
        if self._pending:
            self._module.load_state_dict(replaced(self._module.state_dict(), "", self._pending))
