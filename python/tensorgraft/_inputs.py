"""From NumPy arrays and torch tensors to the core's lazy tensors, without copying them."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from tensorgraft import _core
from tensorgraft._tensor import Tensor, dtype_name
from tensorgraft.errors import Error, UnimplementedError


def is_torch(value: object) -> bool:
    """Does not import torch: a program that has a torch tensor has imported it already."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_torch_module(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def is_keras_model(value: object) -> bool:
    """True for any layer of Keras 3 or tf_keras. On the torch backend it is a torch module too."""
    return any(
        kind.__name__ == "Layer" and kind.__module__.partition(".")[0] in ("keras", "tf_keras")
        for kind in type(value).__mro__
    )


def tensors_in(state: object, name: str = "") -> dict[str, Any]:
    """The tensors of a state dict, also those in its dicts and tuples, named as in a torch file."""
    if is_torch(state):
        return {name: state}
    if isinstance(state, list | tuple):
        state = dict(enumerate(state))
    tensors: dict[str, Any] = {}
    for key, item in state.items() if isinstance(state, Mapping) else ():
        tensors |= tensors_in(item, f"{name}.{key}" if name else str(key))
    return tensors


def from_numpy(value: Any, dtype: str | None = None) -> _core.Tensor:
    array = np.asarray(value)
    if array.dtype.kind in "OSUT":
        elements = [e.encode() if isinstance(e, str) else e for e in array.reshape(-1).tolist()]
        if not all(isinstance(element, bytes) for element in elements):
            raise UnimplementedError("an array of objects may hold only strings and bytes")
        return _core.Tensor.from_strings(array.shape, elements)
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"))
    dtype = dtype or array.dtype.name
    if dtype == "float4_e2m1fn":
        dtype += "_x1"  # ml_dtypes packs nothing.
    if _core.cell_of(dtype) != (1, array.itemsize):
        raise UnimplementedError(f"{dtype} is stored packed, and this array is not")
    address = array.__array_interface__["data"][0]
    return _core.Tensor.from_memory(dtype, array.shape, address, array.strides, array)


def from_quantized(tensor: Any) -> _core.Tensor:
    integers = from_numpy(tensor.int_repr().cpu().numpy(), dtype_name(tensor.dtype))
    scheme = dtype_name(tensor.qscheme())
    if scheme.startswith("per_tensor"):
        return integers.quantized((scheme, tensor.q_scale(), tensor.q_zero_point(), [], 0))
    channels = [tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()]
    return integers.quantized(
        (scheme, 1, 0, [*map(from_torch, channels)], tensor.q_per_channel_axis())
    )


def from_torch(tensor: Any) -> _core.Tensor:
    torch = sys.modules["torch"]
    dtype, shape = dtype_name(tensor.dtype), tuple(tensor.shape)
    if tensor.is_meta:
        return _core.Tensor.spec(dtype, shape)
    if tensor.is_quantized:
        return from_quantized(tensor)
    tensor = tensor.detach()
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise UnimplementedError(f"a {type(tensor).__name__} has no memory of its own to read")
    if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
        return _core.Tensor.deferred(
            dtype, shape, lambda: from_torch(tensor.cpu().to_dense().resolve_conj().resolve_neg())
        )
    strides = [stride * tensor.element_size() for stride in tensor.stride()]
    return _core.Tensor.from_memory(dtype, shape, tensor.data_ptr(), strides, tensor)


def tensor_of(value: object) -> _core.Tensor:
    if isinstance(value, Tensor):
        return value._tensor
    if is_torch(value):
        return from_torch(value)
    if hasattr(value, "__array__"):
        return from_numpy(value)
    raise TypeError(f"a {type(value).__name__} is no array or tensor")


def identity_of(value: Any) -> Hashable:
    """A key that is equal for tied weights. None for a value that cannot be tied."""
    if isinstance(value, Tensor) and value._entry.tie:
        return id(value._checkpoint), value._entry.tie
    if not is_torch(value):
        return None
    if (
        value.is_meta
        or value.is_quantized
        or value.layout != sys.modules["torch"].strided
        or not value.numel()
    ):
        return id(value)
    flags = value.dtype, value.device, value.is_conj(), value.is_neg()
    return value.data_ptr(), tuple(value.shape), value.stride(), flags


def checkpoint_of(values: Mapping[str, object], config: str = "") -> _core.Checkpoint:
    ties: dict[Hashable, int] = {None: 0}
    entries = []
    # The list keeps the values alive, so that no id or address is reused.
    for name, value in list(values.items()):
        try:
            if not isinstance(name, str):
                raise TypeError("its name is no string")
            tensor = tensor_of(value)
        except (Error, TypeError) as error:
            raise type(error)(f"tensor {name!r}: {error}") from None
        parts = value._entry.partitions if isinstance(value, Tensor) else []
        entries.append(
            _core.entry(name, tensor, ties.setdefault(identity_of(value), len(ties)), parts)
        )
    return _core.Checkpoint.of(entries, config)
