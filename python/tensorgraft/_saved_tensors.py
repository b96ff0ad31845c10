"""What `save_pretrained` would write for a transformers model, with each tensor made when read."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from typing import Any

from tensorgraft import _core, _inputs
from tensorgraft._initial_values import initial_values
from tensorgraft._live_torch import config_of
from tensorgraft._tensor import dtype_name
from tensorgraft.errors import UnimplementedError

SAVE_IT_HINT = "Save the new model with save_pretrained(), and give that folder"


class SavedTensors:
    """A "name" is that of a tensor in memory, and a "key" that of a tensor on disk."""

    def __init__(self, model: Any, values: Callable[[Any, str], Any] = initial_values) -> None:
        """`values` gives the tensor of a name in the model, or None."""
        self._model, self._values = model, values
        ignored = model._keys_to_ignore_on_save or ()
        state = model.state_dict(keep_vars=True)
        self._state = {name: tensor for name, tensor in state.items() if name not in ignored}
        # By the id of each tensor. A tied one has several.
        self._names: dict[int, list[str]] = {}
        for name, tensor in self._state.items():
            self._names.setdefault(id(tensor), []).append(name)
        # Each name gets a view of its own, by which it is known again if it is only renamed.
        self._views = {name: tensor.detach().to("meta") for name, tensor in self._state.items()}
        names = {id(view): name for name, view in self._views.items()}
        saved = self._as_saved(self._views)
        self.renamed = {key: names[id(view)] for key, view in saved.items() if id(view) in names}
        # The many keys of a block of experts are read in turn, with few others between them.
        self._made = functools.lru_cache(maxsize=2)(self._make)

    def entries(self) -> list[tuple[_core.Entry, bool]]:
        """In the model's order, each with whether it is a tied name that is not stored."""
        from transformers.modeling_utils import remove_tied_weights_from_state_dict

        stored = remove_tied_weights_from_state_dict(dict(self._state), self._model)
        views, keys = self._views, {name: key for key, name in self.renamed.items()}
        tied = [tensor for tensor, names in self._names.items() if len(names) > 1]
        ties = {tensor: number for number, tensor in enumerate(tied, 1)}
        # The others are split, joined or transposed, together with those of their block.
        blocks: dict[str, list[str]] = {}
        for name in views:
            if name not in keys:
                blocks.setdefault(re.sub(r"(\.\d+)\..*", r"\1", name), []).append(name)
        block_starts = {names[0]: names for names in blocks.values()}

        entries = []
        for name, view in views.items():
            if name in keys:
                tie = ties.get(id(self._state[name]), 0)
                entries.append((self._entry(keys[name], view, [name], tie), name not in stored))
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
        return self._as_saved({name: self._values_of(name) for name in names})

    def _values_of(self, name: str) -> Any:
        # transformers may initialize a tied tensor under only one of its names.
        for alias in self._names[id(self._state[name])]:
            if (values := self._values(self._model, alias)) is not None:
                return values
        raise UnimplementedError(f"transformers has no initial values for {name!r}. {SAVE_IT_HINT}")


def saved_form(model: Any) -> tuple[_core.Checkpoint, dict[str, str]] | None:
    """For a live model of transformers 5 or later: its file, and the names of its renamed keys."""
    if "transformers.core_model_loading" not in sys.modules or not isinstance(
        model, sys.modules["transformers"].PreTrainedModel
    ):
        return None
    state = model.state_dict()
    saved = SavedTensors(model, lambda _, name: state[name])
    return _core.Checkpoint.of([e for e, _ in saved.entries()], config_of(model)), saved.renamed
