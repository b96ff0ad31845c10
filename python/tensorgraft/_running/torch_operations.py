"""What torch's functions do with the weights that they are given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from tensorgraft._core import Leaf
from tensorgraft._core import OperationKind as Kind

KINDS = {
    name: kind
    for kind, names in {
        Kind.dense: "linear matmul __matmul__ __rmatmul__ mm bmm addmm baddbmm einsum tensordot "
        "mv grouped_mm _grouped_mm",
        Kind.convolution: "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
        Kind.lookup: "embedding embedding_bag __getitem__ index_select",
        Kind.norm: "layer_norm rms_norm group_norm batch_norm instance_norm",
        Kind.shift: "add add_ __add__ __radd__ __iadd__ sub sub_ __sub__ __isub__",
        Kind.recurrent: "lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell",
    }.items()
    for name in names.split()
}

LEAVES = {
    "weight": Leaf.weight,
    "bias": Leaf.bias,
    "running_mean": Leaf.mean,
    "running_var": Leaf.variance,
}

# These return the values of their first argument, in some shape, order or dtype.
VIEWS = frozenset(
    [
        "view",
        "reshape",
        "view_as",
        "reshape_as",
        "flatten",
        "unflatten",
        "squeeze",
        "unsqueeze",
        "transpose",
        "permute",
        "movedim",
        "t",
        "__get__",
        "contiguous",
        "clone",
        "detach",
        "to",
        "type_as",
        "float",
        "dropout",
    ]
)

# These take only a shape, a dtype or a device from their other arguments.
BY_EXAMPLE = frozenset(["to", "type_as", "view_as", "reshape_as", "expand_as"])


def is_factory(name: str) -> bool:
    return name.startswith("new_") or name.endswith("_like")


def is_in_place(name: str, keywords: dict[str, Any]) -> bool:
    if name.endswith("__"):
        return name in ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__")
    return name.endswith("_") or bool(keywords.get("inplace"))


def parameters_of(function: Any) -> Sequence[str]:
    """The names of a function's positional parameters, where those say which tensor is which."""
    name = function.__name__
    if function in (functional.batch_norm, functional.instance_norm):
        return "input", "running_mean", "running_var", "weight", "bias"
    if name in ("batch_norm", "instance_norm"):
        return "input", "weight", "bias", "running_mean", "running_var"
    if KINDS.get(name) == Kind.norm:
        return "input", "shape", "weight", "bias"
    if name in ("addmm", "baddbmm"):
        return "bias", "weight", "weight"
    return ("input", "weight", "bias") if name == "linear" or name.startswith("conv") else ()


def leaf_of(operand: Any, function: Any, arguments: Any, keywords: dict[str, Any]) -> Leaf | None:
    for name, value in (*zip(parameters_of(function), arguments, strict=False), *keywords.items()):
        if value is operand and name in LEAVES:
            return LEAVES[name]
    kind = KINDS.get(function.__name__)
    if kind == Kind.recurrent and operand.dim() == 1:
        return Leaf.bias
    return Leaf.weight if kind in (Kind.dense, Kind.lookup, Kind.recurrent) else None


def leaves_in(name: str, operands: int) -> Sequence[Leaf | None]:
    """What arithmetic on weights alone shows: `sqrt(variance)`, and `bias - mean * scale`."""
    if name in ("sub", "__sub__") and operands == 2:
        return Leaf.bias, Leaf.mean
    return [Leaf.variance if name in ("sqrt", "rsqrt") else None] * operands


def output_axis(operand: Any, name: str, arguments: Any) -> int | None:
    """The axis of a matrix or a filter along which its outputs lie."""
    if name == "einsum" and isinstance(arguments[0], str):
        terms, _, result = arguments[0].replace(" ", "").partition("->")
        tensors = arguments[1] if isinstance(arguments[1], list | tuple) else arguments[1:]
        for term, tensor in zip(terms.split(","), tensors, strict=True):
            if tensor is operand and "." not in term:
                own = [
                    at for at, axis in enumerate(term) if axis in result and terms.count(axis) == 1
                ]
                return max(own, default=None)
    if name == "linear" or KINDS.get(name) in (Kind.convolution, Kind.recurrent):
        return 0
    if name in ("matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm"):
        return -1 if arguments[-1] is operand else -2
    return None


def has_inputs_first(operand: Any, stored: torch.Tensor, name: str, arguments: Any) -> bool | None:
    """How the weight is stored, if the operand is that weight or a view of it."""
    axis = output_axis(operand, name, arguments) if min(operand.dim(), stored.dim()) > 1 else None
    if axis is None or operand.untyped_storage().data_ptr() != stored.untyped_storage().data_ptr():
        return None
    is_long = min(stored.shape[-1], operand.shape[axis]) > 1
    return bool(is_long and operand.stride(axis) == stored.stride(-1))
