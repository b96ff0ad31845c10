"""What `save_pretrained` would write for a transformers model that is on the meta device."""

from __future__ import annotations

import functools
import re
from typing import Any

from tensorgraft import _core, _inputs
from tensorgraft._initial_values import initial_values
from tensorgraft._tensor import dtype_name
from tensorgraft.errors import UnimplementedError

OTHER_WAY = "Save the new model with save_pretrained(), and give that folder"


class SavedTensors:
    """A "name" is that of a tensor in memory, and a "key" that of a tensor on disk."""

    def __init__(self, model: Any) -> None:
        self._model = model
        ignored = model._keys_to_ignore_on_save or ()
        state = model.state_dict(keep_vars=True)
        self._state = {name: tensor for name, tensor in state.items() if name not in ignored}
        # By the id of each tensor. A tied one has several.
        self._names: dict[int, list[str]] = {}
        for name, tensor in self._state.items():
            self._names.setdefault(id(tensor), []).append(name)
        # The many keys of a block of experts are read in turn, with few others between them.
        self._made = functools.lru_cache(maxsize=2)(self._make)

    def entries(self) -> list[tuple[_core.Entry, bool]]:
        """In the model's order, each with whether it is a tied name that is not stored."""
        from transformers.modeling_utils import remove_tied_weights_from_state_dict

        stored = remove_tied_weights_from_state_dict(dict(self._state), self._model)
        # Each name gets a view of its own, by which it is known again if it is only renamed.
        views = {name: tensor.detach() for name, tensor in self._state.items()}
        keys = {id(view): key for key, view in self._as_saved(views).items()}
        tied = [tensor for tensor, names in self._names.items() if len(names) > 1]
        ties = {tensor: number for number, tensor in enumerate(tied, 1)}
        # The others are split, joined or transposed, together with those of their block.
        blocks: dict[str, list[str]] = {}
        for name, view in views.items():
            if id(view) not in keys:
                blocks.setdefault(re.sub(r"(\.\d+)\..*", r"\1", name), []).append(name)
        block_starts = {names[0]: names for names in blocks.values()}

        entries = []
        for name, view in views.items():
            if id(view) in keys:
                tie = ties.get(id(self._state[name]), 0)
                entries.append((self._entry(keys[id(view)], view, [name], tie), name not in stored))
            elif names := block_starts.get(name):
                saved = self._as_saved({one: views[one] for one in names})
                entries += [(self._entry(key, saved[key], names, 0), False) for key in saved]
        return entries

    def _entry(self, key: str, like: Any, names: list[str], tie: int) -> _core.Entry:
        def fetch() -> _core.Tensor:
            return _inputs.from_torch(self._made(*names)[key])

        tensor = _core.Tensor.deferred(dtype_name(like.dtype), like.shape, fetch)
        return _core.entry(key, tensor, tie, [])

    def _as_saved(self, tensors: dict[str, Any]) -> Any:
        from transformers.core_model_loading import revert_weight_conversion

        return revert_weight_conversion(self._model, dict(tensors))

    def _make(self, *names: str) -> Any:
        return self._as_saved({name: self._initial_values(name) for name in names})

    def _initial_values(self, name: str) -> Any:
        # transformers may initialize a tied tensor under only one of its names.
        for alias in self._names[id(self._state[name])]:
            if (values := initial_values(self._model, alias)) is not None:
                return values
        raise UnimplementedError(f"transformers has no initial values for {name!r}. {OTHER_WAY}")
