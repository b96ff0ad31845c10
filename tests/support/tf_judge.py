"""Real TensorFlow writes and reads checkpoints of plain arrays."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf


@dataclass
class Sliced:
    """An array to store in parts, each given as `start,length` or `-` for each axis."""

    array: np.ndarray
    parts: list[str]


def by_rows(array, count):
    """Cut as TensorFlow's partitioners do."""
    runs = np.array_split(np.arange(len(array)), count)
    return Sliced(array, [f"{run[0]},{len(run)}" + ":-" * (array.ndim - 1) for run in runs])


def part_of(array, part):
    def axis(text):
        start, length = (0, 1 << 62) if text == "-" else map(int, text.split(","))
        return slice(start, start + length)

    return array[tuple(map(axis, part.split(":")))]


def slice_spec(array, part):
    return " ".join([*map(str, array.shape), part])


def _columns(tensors):
    rows = []
    for name, value in tensors.items():
        if isinstance(value, Sliced):
            array = value.array
            rows += [(name, slice_spec(array, p), part_of(array, p)) for p in value.parts]
        else:
            rows.append((name, "", value))
    names, specs, values = zip(*rows, strict=True)
    return names, specs, [tf.constant(value) for value in values]


def save(prefix, tensors):
    names, specs, values = _columns(tensors)
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=specs, tensors=values)


def save_v1(path, tensors):
    Path(path).parent.mkdir(exist_ok=True)
    names, specs, values = _columns(tensors)
    tf.raw_ops.SaveSlices(filename=path, tensor_names=names, shapes_and_slices=specs, data=values)


def restore(prefix, name, dtype, spec=""):
    """One tensor or one part, as a Saver gets it."""
    [value] = tf.raw_ops.RestoreV2(
        prefix=prefix, tensor_names=[name], shape_and_slices=[spec], dtypes=[dtype]
    )
    return np.asarray(value.numpy(), dtype=object if dtype == tf.string else None)


def dtypes_in(prefix):
    return tf.train.load_checkpoint(prefix).get_variable_to_dtype_map()


def load(prefix):
    return {name: restore(prefix, name, dtype) for name, dtype in dtypes_in(prefix).items()}
