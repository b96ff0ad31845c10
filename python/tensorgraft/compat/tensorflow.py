"""TensorFlow's checkpoint reader without TensorFlow.

docs/reference/drop-ins.md lists the differences.

>>> from tensorgraft.compat.tensorflow import list_variables, load_variable
"""

from __future__ import annotations

import os
from typing import Any, NoReturn

import numpy as np

from tensorgraft import _arrays, _core
from tensorgraft import errors as native
from tensorgraft._checkpoint import Checkpoint
from tensorgraft._options import PathLike
from tensorgraft.compat import errors

__all__ = [
    "CheckpointReader",
    "DType",
    "NewCheckpointReader",
    "error_translator",
    "errors",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_variable",
]

NO_FILES = "Unsuccessful TensorSliceReader constructor: Failed to find any matching files for {}"

BY_KIND = {
    "not_found": errors.NotFoundError,
    "invalid_argument": errors.InvalidArgumentError,
    "data_loss": errors.DataLossError,
    "limit_exceeded": errors.DataLossError,
    "unimplemented": errors.UnimplementedError,
    "internal": errors.InternalError,
}

# Phrases in the errors of TensorFlow's own reader, which callers may give to error_translator.
BY_PHRASE = {
    "not found in checkpoint": errors.NotFoundError,
    "Failed to find any matching files for": errors.NotFoundError,
    "Sliced checkpoints are not supported": errors.UnimplementedError,
    "Data type not supported": errors.UnimplementedError,
    "Failed to get matching files on": errors.InvalidArgumentError,
    "Unable to open table file": errors.DataLossError,
    "Failed to find the saved tensor slices": errors.InternalError,
    "not convertible to numpy dtype": errors.InternalError,
}


def error_translator(e: BaseException) -> NoReturn:
    """Raises the `errors` class for `e`: by its kind if it is tensorgraft's, else by its text."""
    if isinstance(e, native.Error):
        kind = BY_KIND.get(e.kind, errors.OpError)
    else:
        kind = next((k for phrase, k in BY_PHRASE.items() if phrase in str(e)), errors.OpError)
    raise kind(None, None, str(e)) from None


class DType:
    """Stands for a `tf.DType`, and equals it."""

    def __init__(self, name: str) -> None:
        self._own_name = name
        self.name = name.removesuffix("_x1")
        self.as_datatype_enum = _core.tensorflow_dtype_number(name)

    @property
    def as_numpy_dtype(self) -> Any:
        dtype = _arrays.numpy_dtype(self._own_name)
        if dtype is None or self.name == "variant":
            raise KeyError(self.as_datatype_enum)
        if self.name.startswith("q"):
            return np.dtype([(self.name, dtype)])
        return object if dtype.hasobject else dtype.type

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int):
            return other == self.as_datatype_enum
        return bool(
            self.name
            == (np.dtype(other).name if isinstance(other, type) else getattr(other, "name", other))
        )

    def __hash__(self) -> int:
        return self.as_datatype_enum

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>"

    def __repr__(self) -> str:
        return f"tf.{self.name}"


def _text(name: str | bytes) -> str:
    return name.decode(errors="surrogateescape") if isinstance(name, bytes) else name


class CheckpointReader:
    """Reads a checkpoint of any format that tensorgraft opens."""

    def __init__(self, filepattern: PathLike) -> None:
        path = os.fsdecode(filepattern)
        try:
            self._reader = _core.CheckpointReader.open(path)
        except native.NotFoundError as error:
            message = NO_FILES.format(path)
            if os.path.exists(path) or error.file != path:
                message += f": {error}"
            raise errors.NotFoundError(None, None, message) from None
        except native.Error as error:
            error_translator(error)
        self._checkpoint = Checkpoint(self._reader.checkpoint)

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        return _text(tensor_str) in self._checkpoint

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        """A writable array; for rank 0, a NumPy scalar or plain bytes."""
        name = _text(tensor_str)
        if name not in self._checkpoint:
            raise errors.NotFoundError(None, None, f"Key {name} not found in checkpoint")
        tensor = self._checkpoint[name]
        if tensor.dtype == "variant":
            raise errors.InternalError(
                None, None, "Tensorflow type 21 not convertible to numpy dtype."
            )
        if tensor.dtype == "unknown":
            raise errors.UnimplementedError(None, None, f"The dtype of {name} is not known")
        try:
            array = tensor.numpy()
        except native.Error as error:
            error_translator(error)
        return array if array.ndim else array[()]

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(shape) for name, shape in self._checkpoint.shapes().items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: DType(dtype.name) for name, dtype in self._checkpoint.dtypes().items()}

    def debug_string(self) -> bytes:
        return self._reader.debug_string().encode(errors="surrogateescape")


def NewCheckpointReader(filepattern: PathLike) -> CheckpointReader:
    """As `tf.compat.v1.train.NewCheckpointReader`."""
    return CheckpointReader(filepattern)


def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    """The prefix that the directory's state file names, or None. Prefers files beside it."""
    directory = os.fsdecode(checkpoint_dir)
    state_file = os.path.join(directory, latest_filename or "checkpoint")
    if not os.path.isfile(state_file):
        return None
    if os.path.getsize(state_file) == 0:
        raise ValueError(f"Invalid checkpoint state loaded from {directory}")
    try:
        stated, found = _core.latest_in_state_file(state_file)
    except native.Error as error:
        native._warn([str(error)])
        return None
    stated, found = os.path.join(directory, stated), os.path.join(directory, found)
    return stated if os.path.realpath(stated) == os.path.realpath(found) else found


def load_checkpoint(ckpt_dir_or_file: PathLike) -> CheckpointReader:
    """As `tf.train.load_checkpoint`."""
    path = os.fsdecode(ckpt_dir_or_file)
    try:
        return CheckpointReader(path)
    except (errors.NotFoundError, errors.InvalidArgumentError) as error:
        if not os.path.isdir(path):
            raise
        message = f"Couldn't find 'checkpoint' file or checkpoints in given directory {path}"
        raise ValueError(message) from error


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    """As `tf.train.list_variables`: names and shapes, sorted by name."""
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> Any:
    """As `tf.train.load_variable`."""
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))
