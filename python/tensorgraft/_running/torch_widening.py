"""Runs a 16-bit model in float32, one call at a time, so that it needs no more memory.

Rounding to 16 bits can hide a wrong layout. The weights' values are exact in float32.
"""

from __future__ import annotations

from typing import Any

import torch

from tensorgraft._running.torch_operations import BY_EXAMPLE, VIEWS

NARROW = (torch.float16, torch.bfloat16)

# These round nothing, and a copy of a large weight for them would be wasted.
LOOKUPS = frozenset(["embedding", "__getitem__", "index_select"])
EXACT = (VIEWS - BY_EXAMPLE) | LOOKUPS | {"split", "chunk", "unbind", "expand", "size", "dim"}


def widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.float() if value.dtype in NARROW else value
    if type(value) in (list, tuple):
        return type(value)(map(widened, value))
    return torch.float32 if isinstance(value, torch.dtype) and value in NARROW else value


def call_wide(function: Any, args: Any, kwargs: dict[str, Any], is_in_place: bool) -> Any:
    name = getattr(function, "__name__", "")
    if name in ("half", "bfloat16"):
        return args[0].float()
    if name in EXACT:
        result = function(*args, **kwargs)
        # Some code compares the dtype of its weights with that of its input.
        return widened(result) if name in LOOKUPS or isinstance(result, torch.dtype) else result
    if is_in_place and isinstance(args[0], torch.Tensor) and args[0].dtype in NARROW:
        narrow = [
            a.to(args[0].dtype) if torch.is_tensor(a) and a.is_floating_point() else a for a in args
        ]
        return function(*narrow, **kwargs)
    return function(*widened(args), **{key: widened(value) for key, value in kwargs.items()})
