"""NumPy's indexing, on just the part of a tensor that an index needs."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from tensorgraft import _core

# Rows that lie closer together than this are read in one piece, with what is between them.
NEAR_BYTES = 4096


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


def bounds(wanted: Any) -> tuple[int, int, Any]:
    """The start and size of the span that holds `wanted`, and `wanted` relative to that span."""
    if isinstance(wanted, range):
        low, high = sorted((wanted[0], wanted[-1])) if wanted else (0, -1)
        return low, high + 1 - low, slice(None, None, wanted.step)
    low, high = (int(np.min(wanted)), int(np.max(wanted))) if np.size(wanted) else (0, -1)
    return low, high + 1 - low, wanted - low


def read_index(tensor: _core.Tensor, dtype: np.dtype[Any], key: Any, job: _core.Job) -> Any:
    items = expand(key, len(tensor.shape))
    axes = [at for at, item in enumerate(items) if item is not None and item is not Ellipsis]
    wanted = [positions(items[at], length) for at, length in zip(axes, tensor.shape, strict=True)]
    start, size = [], []
    for at, indices in zip(axes, wanted, strict=True):
        low, length, items[at] = bounds(indices)
        start.append(low)
        size.append(length)

    rows = None
    row_bytes = math.prod(size[1:]) * dtype.itemsize
    count = len(wanted[0]) if wanted and isinstance(wanted[0], range) else np.size(wanted[:1])
    if wanted and count and (size[0] - count) * row_bytes > count * NEAR_BYTES:
        unique, inverse = np.unique(wanted[0], return_inverse=True)
        is_range = isinstance(wanted[0], range)
        rows = list(wanted[0]) if is_range else unique.tolist()
        items[axes[0]] = slice(None) if is_range else inverse.reshape(wanted[0].shape)
        size[0] = 1
    data = tensor.read_box(start, size, rows, job)
    return data.view(dtype).reshape(size if rows is None else [len(rows), *size[1:]])[tuple(items)]
