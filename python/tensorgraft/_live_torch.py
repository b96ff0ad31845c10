"""A torch module as the target of a graft."""

from __future__ import annotations

import copy
import sys
from collections.abc import Mapping
from typing import Any

from tensorgraft import _core, _inputs
from tensorgraft._options import Framework


class TorchModule:
    framework: Framework = "torch"

    def __init__(self, module: Any) -> None:
        self._module = module
        self._state = module.state_dict(keep_vars=True)
        self._own = {id(tensor) for tensor in (*module.parameters(), *module.buffers())}
        # What only load_state_dict can put in place: by the key of its value in the state dict.
        self._pending: dict[str, Any] = {}
        self._materialised: dict[int, Any] = {}
        # A quantized layer keeps its weight and bias in a tuple.
        self._places: dict[str, tuple[str, int | None]] = {}
        for key, value in self._state.items():
            if _inputs.is_torch(value):
                self._places[key] = key, None
            elif isinstance(value, tuple | list):
                indices = [at for at, item in enumerate(value) if _inputs.is_torch(item)]
                self._places |= {f"{key}.{at}": (key, at) for at in indices}

    def _tensor(self, name: str) -> Any:
        key, at = self._places[name]
        return self._state[key] if at is None else self._state[key][at]

    def checkpoint(self) -> _core.Checkpoint:
        return _inputs.checkpoint_of({name: self._tensor(name) for name in self._places})

    def assign(self, values: Mapping[str, Any]) -> None:
        torch = sys.modules["torch"]
        for name, value in values.items():
            tensor = self._tensor(name)
            key, at = self._places[name]
            if at is not None:
                self._pending.setdefault(key, list(self._state[key]))[at] = value
            elif id(tensor) not in self._own:
                self._pending[key] = value
            elif tensor.is_meta:
                self._materialise(key, tensor, value)
            else:
                with torch.no_grad():
                    tensor.copy_(
                        value.to_sparse(layout=tensor.layout)
                        if tensor.layout != value.layout
                        else value
                    )

    def _materialise(self, key: str, meta: Any, value: Any) -> None:
        """A tensor on the meta device has no memory to fill, so it is replaced. Ties stay."""
        torch = sys.modules["torch"]
        if isinstance(meta, torch.nn.Parameter):
            value = torch.nn.Parameter(value, meta.requires_grad)
        owner, _, attribute = key.rpartition(".")
        setattr(
            self._module.get_submodule(owner),
            attribute,
            self._materialised.setdefault(id(meta), value),
        )

    def finish(self) -> None:
        if self._pending:
            state = copy.copy(self._module.state_dict())
            state.update(
                {key: tuple(v) if isinstance(v, list) else v for key, v in self._pending.items()}
            )
            self._module.load_state_dict(state)
