"""Random edits of a tensor "t", each beside what NumPy makes of it, and ways to store it."""

import numpy as np
import torch

import tensorgraft as tg
from support import tf_judge


def some_shape(rng, elements):
    shape = [1] * rng.randint(1, 4)
    for factor in range(2, elements + 1):
        while elements % factor == 0:
            shape[rng.randrange(len(shape))] *= factor
            elements //= factor
        if elements == 1:
            return shape
    return shape


def some_index(rng, shape, steps):
    def axis(size):
        start = rng.choice([0, rng.randrange(size)])
        return slice(start, rng.choice([size, rng.randint(start + 1, size)]), rng.choice(steps))

    return tuple(map(axis, shape))


def permuted(rng, lazy, array):
    order = rng.sample(range(array.ndim), array.ndim)
    return lazy.permute("t", order), array.transpose(order)


def reshaped(rng, lazy, array):
    shape = some_shape(rng, array.size)
    return lazy.reshape("t", shape), array.reshape(shape)


def sliced(rng, lazy, array):
    index = some_index(rng, array.shape, [1, 1, 1, 2, 3])
    return lazy.slice("t", index), array[index]


def resized(rng, lazy, array):
    shape = [max(1, size + rng.randint(-1, 2)) for size in array.shape]
    padded = np.pad(array, [(0, 2)] * array.ndim)
    return lazy.resize("t", shape), padded[tuple(map(slice, shape))]


def rotated(rng, lazy, array):
    axis = rng.randrange(array.ndim)
    cut = rng.randint(0, array.shape[axis])
    parts = lazy.split("t", axis, f"{{a={cut},b={array.shape[axis] - cut}}}")
    return parts.concat("{b,a}", axis, "t"), np.roll(array, -cut, axis)


def restacked(rng, lazy, array):
    old, new = int(np.argmin(array.shape)), rng.randrange(array.ndim)
    if array.shape[old] > 30:
        return lazy, array
    return lazy.unstack("t", old, "p{i}").stack("p{i}", new, "t"), np.moveaxis(array, old, new)


def repartitioned(rng, lazy, array):
    parts = rng.randint(1, min(len(array), 7))
    order = np.concatenate([np.arange(i, len(array), parts) for i in range(parts)])
    if rng.random() < 0.5:
        lazy, array = lazy.repartition("t", parts, "div", "mod"), array[order]
    else:
        lazy, array = lazy.repartition("t", 1, f"mod:{parts}", "div"), array[np.argsort(order)]
    # Without its facts, later edits take the rows as they lie, and not by id.
    return tg.open({"t": lazy["t"]}), array


def cast(rng, lazy, array):
    dtype = rng.choice(["float32", "float64"])
    return lazy.cast(dtype), array.astype(dtype)


STEPS = [
    permuted,
    permuted,
    reshaped,
    reshaped,
    sliced,
    resized,
    rotated,
    restacked,
    repartitioned,
    cast,
]


def in_memory(array):
    return {"t": array}


def in_partitions(array):
    tf_judge.save("m", {"t": tf_judge.by_rows(array, min(len(array), 3))})
    return "m"


def as_transposed_view(array):
    torch.save({"t": torch.from_numpy(array.T.copy()).permute(*range(array.ndim)[::-1])}, "m.pt")
    return "m.pt"


def deflated(array):
    np.savez_compressed("m.npz", t=array)
    return "m.npz"


def plain(array):
    np.savez("m.npz", t=array)
    return "m.npz"
