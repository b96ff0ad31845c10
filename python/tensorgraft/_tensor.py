from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tensorgraft import _arrays, _core
from tensorgraft._indexing import read_index
from tensorgraft._options import JobOptions, job_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


def dtype_name(dtype: object) -> str:
    """From a name, or from a dtype of NumPy, torch or TensorFlow."""
    if isinstance(dtype, type):
        return np.dtype(dtype).name
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.")


class DType(str):
    """A dtype's name, such as "bfloat16". It also equals that dtype of NumPy or torch."""

    __slots__ = ()
    __hash__ = str.__hash__

    @property
    def name(self) -> str:
        return str(self)

    def __eq__(self, other: object) -> bool:
        return str(self) == dtype_name(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


class Tensor:
    """One tensor of a checkpoint. Its values are read only on request, and anew each time."""

    __slots__ = ("_checkpoint", "_entry", "_tensor")

    def __init__(self, checkpoint: _core.Checkpoint, entry: _core.Entry) -> None:
        self._checkpoint = checkpoint
        self._entry = entry
        self._tensor = entry.tensor

    @property
    def name(self) -> str:
        return self._entry.name

    @property
    def dtype(self) -> DType:
        return DType(self._tensor.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._tensor.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self._tensor.nbytes

    @property
    def role(self) -> str:
        """One of "weight", "slot", "optimizer", "step" or "bookkeeping"."""
        return self._entry.role

    @property
    def partitions(self) -> list[tuple[slice, ...]]:
        """The index of each stored part. Empty when it is stored whole."""
        return [
            tuple(slice(low, low + length) for low, length in zip(start, size, strict=True))
            for start, size in self._entry.partitions
        ]

    @property
    def tied_to(self) -> list[str]:
        """The other names of this same tensor."""
        return self._checkpoint.tied_to(self.name)

    def numpy(self, *, copy: bool = True, **options: Unpack[JobOptions]) -> NDArray[Any]:
        """The values in memory of their own, after their checksum has been checked.

        bfloat16 and float8 come as ml_dtypes arrays, strings as objects, quantized tensors as their
        integers, and packed or block-quantized ones as raw bytes. `copy=False` gives `view()`.
        """
        if not copy:
            return self.view()
        self._checkpoint.audit_read(self.name, [])
        array: NDArray[Any] = _arrays.read([self._tensor], "numpy", job_of(options))[0]
        return array

    def torch(self, **options: Unpack[JobOptions]) -> Any:
        """The same as a torch tensor. Quantized tensors keep their parameters."""
        self._checkpoint.audit_read(self.name, [])
        return _arrays.read([self._tensor], "torch", job_of(options))[0]

    def view(self) -> NDArray[Any]:
        """A read-only array that maps the file, and keeps it alive even once it is deleted.

        The checksum is checked as for a slice. The array is the file itself: it changes if that is
        saved again in place, and the process dies if it is truncated. Raises InvalidArgumentError
        when the values do not lie in a file as they are.
        """
        self._checkpoint.audit_read(self.name, [])
        data, strides = self._tensor.view(job_of({}))
        if (dtype := _arrays.numpy_dtype(self.dtype)) is None:
            return _arrays.as_numpy(data, self._tensor)
        return np.ndarray(self.shape, dtype, data, strides=strides)

    def __getitem__(self, key: Any) -> Any:
        """Indexes as NumPy does. Raises DataLossError if the file has changed since it was opened.

        The first read of a tensor of up to 16 MiB checks its checksum. Of a larger tensor only what
        the index needs is read.
        """
        dtype = _arrays.numpy_dtype(self.dtype)
        if dtype is None or dtype.hasobject:
            return self.numpy()[key]
        self._checkpoint.audit_read(self.name, [])
        return read_index(self._tensor, dtype, key, job_of({}))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return self._rows(range(len(self)))

    def __reversed__(self) -> Iterator[Any]:
        return self._rows(range(len(self))[::-1])

    def _rows(self, rows: range) -> Iterator[Any]:
        """Checks the checksum before the first row, which the caller may act on at once."""
        dtype = _arrays.numpy_dtype(self.dtype)
        if dtype is None or dtype.hasobject:
            yield from self.numpy()[:: rows.step]
            return
        self._tensor.verify_once(job_of({}))
        for row in rows:
            yield self[row]

    def __bool__(self) -> bool:
        return True

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        array = self.numpy(copy=copy is not False)
        return array if dtype is None else array.astype(dtype, copy=False)

    def __dlpack__(self, **options: Any) -> object:
        array = self.numpy()
        if array.dtype.isbuiltin == 1:
            return array.__dlpack__(**options)
        return _core.dlpack(array.reshape(-1).view(np.uint8), array.shape, self.dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # The CPU.

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r} {self.dtype} {list(self.shape)}>"
