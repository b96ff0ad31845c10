"""The tensors of a torch module that are still on the meta device once it has been restored."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from tensorgraft import _inputs
from tensorgraft._initial_values import initial_values


def unsaved_buffers(model: Any) -> Iterator[tuple[str, Any, str]]:
    """The name, the owner and the key of each buffer on the meta device that no state dict has."""
    for path, owner in model.named_modules():
        for key, buffer in owner._buffers.items():
            if key in owner._non_persistent_buffers_set and buffer is not None and buffer.is_meta:
                yield f"{path}.{key}".lstrip("."), owner, key


def rebuild_buffers(model: Any) -> None:
    """Computes those that transformers knows how to, as its `from_pretrained` does."""
    for name, owner, key in list(unsaved_buffers(model)):
        # The weights are in place by now, so a buffer that cannot be made is only reported.
        with contextlib.suppress(Exception):
            if (values := initial_values(model, name)) is not None:
                setattr(owner, key, values)


def plain_attributes(model: Any) -> Iterator[str]:
    """The names of tensors on the meta device that are neither parameters nor buffers."""
    for path, owner in model.named_modules():
        for key, value in vars(owner).items():
            # Weight norm and pruning compute their weight anew in each forward pass.
            is_computed = f"{key}_v" in owner._parameters or f"{key}_orig" in owner._parameters
            if is_computed or key in ("_parameters", "_buffers", "_flat_weights"):
                continue
            held = value.values() if isinstance(value, dict) else value
            items = held if isinstance(value, dict | list | tuple) else [value]
            if any(_inputs.is_torch(item) and item.is_meta for item in items):
                yield f"{path}.{key}".lstrip(".")


def _some_of(names: list[str], most: int = 8) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest


def notes_on(model: Any) -> Iterator[str]:
    """What the program must still do before the model can run."""
    unsaved = [name for name, _, _ in unsaved_buffers(model)]
    tensors = (*model.named_parameters(), *model.named_buffers())
    if kept := [name for name, tensor in tensors if tensor.is_meta and name not in unsaved]:
        yield (
            f"these were not restored, and are still on the meta device: {_some_of(kept)}. Before "
            "the model runs, restore them from another source, or make their modules anew on a "
            "real device"
        )
    if unsaved := [*unsaved, *plain_attributes(model)]:
        yield (
            f"these are in no state dict, and are still on the meta device: {_some_of(unsaved)}. "
            "Before the model runs, compute them again as its __init__ does, or build it with "
            "only its parameters on the meta device, as accelerate's init_empty_weights() does"
        )
