"""The user's inputs, and others like them that a search has not seen."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorgraft._inputs import is_torch
from tensorgraft._running.values import map_tensors, tensors_in, to_numpy

# Keywords whose values say how to read the other inputs.
STRUCTURE = ("mask", "pos", "offset", "length", "type", "grid", "size")


def other_values(
    array: NDArray[Any], is_first: bool, random: np.random.Generator
) -> NDArray[Any] | None:
    """Other values in the range of `array`. None for what may be a mask or positions."""
    distinct = len(np.unique(array))
    is_integral = array.dtype.kind in "iu" or (distinct > 1 and bool((array % 1 == 0).all()))
    if (
        array.dtype.kind not in "iuf"
        or not array.size
        or (not is_first and (is_integral or distinct <= 2))
    ):
        return None
    if is_integral:
        # No id grows, since each column may have a vocabulary of its own.
        low = array.min() if distinct > 1 else min(array.min(), 0)
        return random.integers(int(low), array.astype(np.int64), endpoint=True)
    if distinct > 1:
        return random.permuted(array, axis=None)
    return np.asarray(random.normal(size=array.shape))


def similar_inputs(inputs: Any, seed: int) -> Any:
    """Inputs of the same shapes with other values, or None if there are none to be had."""
    random = np.random.default_rng(seed)
    named = inputs.items() if isinstance(inputs, Mapping) else [("", inputs)]
    varied = [
        tensor
        for name, value in named
        if not any(word in name for word in STRUCTURE)
        for tensor in tensors_in(value)
    ]
    made = {}
    for tensor in varied:
        array = to_numpy(tensor)
        other = other_values(array, tensor is varied[0], random)
        if other is None or np.array_equal(other, array):
            continue
        if is_torch(tensor):
            made[id(tensor)] = sys.modules["torch"].as_tensor(other).to(tensor)
        else:
            made[id(tensor)] = other.astype(array.dtype)
    return map_tensors(lambda tensor: made.get(id(tensor), tensor), inputs) if made else None


def with_channels_moved(inputs: Any, source: int, destination: int) -> Any:
    """For a model of the other framework: torch has the channels first, and Keras last."""

    def move(tensor: Any) -> Any:
        array = to_numpy(tensor)
        has_channels = array.ndim > 2 and array.dtype.kind == "f"
        return np.moveaxis(array, source, destination) if has_channels else tensor

    return map_tensors(move, inputs)
