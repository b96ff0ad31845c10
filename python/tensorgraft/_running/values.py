"""The tensors of any framework, and the structures that hold them."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorgraft._inputs import is_torch


def is_tensor(value: object) -> bool:
    return hasattr(value, "__array__") and hasattr(value, "dtype") and hasattr(value, "shape")


def tensors_in(value: Any) -> Iterator[Any]:
    """In order. Caches of keys and values are left out, since each model has its own layout."""
    if is_tensor(value):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            if "cache" not in str(key) and not str(key).startswith("past"):
                yield from tensors_in(item)
    elif dataclasses.is_dataclass(value) and hasattr(value, "__dict__"):
        yield from tensors_in(vars(value))


def map_tensors(change: Callable[[Any], Any], value: Any) -> Any:
    """A copy of the lists, tuples and mappings in `value`, with each tensor changed."""
    if is_tensor(value):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(map_tensors(change, item) for item in value)
    if isinstance(value, Mapping):
        return {key: map_tensors(change, item) for key, item in value.items()}
    return value


def to_numpy(tensor: Any) -> NDArray[Any]:
    """NumPy has no bfloat16, so torch's becomes float32."""
    if not is_torch(tensor):
        return np.asarray(tensor)
    is_narrow = tensor.dtype == sys.modules["torch"].bfloat16
    array: NDArray[Any] = (tensor.float() if is_narrow else tensor).numpy(force=True)
    return array


def to_floats(tensor: Any) -> NDArray[np.float32]:
    """As the core takes an activation. A complex number is two floats, and a string none."""
    array = to_numpy(tensor)
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], -1)
    return np.ascontiguousarray([] if array.dtype.kind in "OSU" else array, np.float32)
