"""NumPy's indexing, on just the part of a tensor that an index needs."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tensorgraft import _core


def expand(key: Any, rank: int) -> list[Any]:
    """The key as one item for each axis. A None, which adds an axis, stays in its place."""
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [at for at, item in enumerate(items) if item is Ellipsis]
    spare = rank - sum(item is not None and item is not Ellipsis for item in items)
    if spare < 0 or len(ellipses) > 1:
        raise IndexError(f"too many indices for a tensor of rank {rank}")
    at = ellipses[0] + 1 if ellipses else len(items)
    # Keep the ellipsis: even one that stands for no axes changes what NumPy returns.
    return [*items[:at], *[slice(None)] * spare, *items[at:]]


def positions(key: Any, length: int) -> Any:
    """An integer, a range or an array of indices that are in bounds and not negative."""
    if isinstance(key, slice):
        return range(length)[key]
    indices = np.asarray(key)
    if indices.dtype == bool:
        if indices.shape != (length,):
            raise IndexError(f"a mask must cover one axis, of size {length}")
        return indices.nonzero()[0]
    if indices.size and indices.dtype.kind not in "iu":
        raise IndexError("indices are integers, slices, masks or arrays of integers")
    if indices.size and not -length <= int(indices.min()) <= int(indices.max()) < length:
        raise IndexError(f"an index is out of bounds for an axis of size {length}")
    indices = indices.astype(np.int64)
    indices = np.where(indices < 0, indices + length, indices)
    return indices if indices.ndim else operator.index(indices)


def read_index(tensor: _core.Tensor, dtype: np.dtype[Any], key: Any, job: _core.Job) -> Any:
    """Reads each index that the key names on each axis once, and lets NumPy arrange them."""
    items = expand(key, len(tensor.shape))
    places = [at for at, item in enumerate(items) if item is not None and item is not Ellipsis]
    slices, picks, shape = [], {}, []
    for axis, (at, length) in enumerate(zip(places, tensor.shape, strict=True)):
        wanted = positions(items[at], length)
        if isinstance(wanted, int):
            span, items[at] = range(wanted, wanted + 1), 0
        elif isinstance(wanted, range):
            items[at] = slice(None, None, 1 if wanted.step > 0 else -1)
            span = wanted[items[at]] or range(0)
        else:
            unique, inverse = np.unique(wanted, return_inverse=True)
            span, items[at] = range(length), inverse.reshape(wanted.shape)
            picks[axis] = unique.tolist()
        slices.append((span.start, len(span), span.step if len(span) > 1 else 1))
        shape.append(len(picks.get(axis, span)))
    return tensor.read_part(slices, picks, job).view(dtype).reshape(shape)[tuple(items)]
