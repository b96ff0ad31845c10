"""What transformers starts some tensors of a model from, without making all the others."""

from __future__ import annotations

import contextlib
import sys
import threading
import zlib
from collections.abc import Iterator
from typing import Any

# torch has one random generator, and a job reads from several threads.
_generating = threading.Lock()


@contextlib.contextmanager
def _on_meta_device(model: Any) -> Iterator[None]:
    """Swaps the model's tensors for meta ones meanwhile, so that no initializer changes them."""
    torch = sys.modules["torch"]
    registries = [
        registry for owner in model.modules() for registry in (owner._parameters, owner._buffers)
    ]
    saved = [dict(registry) for registry in registries]
    try:
        for registry in registries:
            for key, tensor in registry.items():
                if tensor is not None and not tensor.is_meta:
                    registry[key] = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
        yield
    finally:
        for registry, tensors in zip(registries, saved, strict=True):
            registry.update(tensors)


def _initialized(model: Any, name: str, blank: float) -> Any:
    """The tensor `name`, filled with `blank` and then given to the model's initializers."""
    torch = sys.modules["torch"]
    *path, key = name.split(".")
    # An inner model initializes its own modules, and a module may overrule those inside it.
    steps, initialize = [], None
    for depth in range(len(path) + 1):
        owner = model.get_submodule(".".join(path[:depth]))
        if hasattr(type(owner), "config_class"):
            initialize = getattr(owner, "_init_weights", initialize)
        if initialize:
            steps.append((initialize, owner))
    if not steps:
        return None
    registry = owner._parameters if key in owner._parameters else owner._buffers
    with _generating, _on_meta_device(model), torch.random.fork_rng([]), torch.device("cpu"):
        torch.default_generator.manual_seed(zlib.crc32(name.encode()))
        registry[key] = torch.full(registry[key].shape, blank, dtype=registry[key].dtype)
        try:
            with torch.no_grad():
                for initialize, module in reversed(steps):
                    initialize(module)
        except NotImplementedError:  # It needs the values of a tensor on the meta device.
            return None
        return registry[key].detach()


def initial_values(model: Any, name: str) -> Any:
    """A parameter or a buffer as transformers starts it, on the CPU and the same in each run.

    None if the tensor lies in no transformers model, or that leaves any of its cells unset. The
    model stays as it is.
    """
    path, _, key = name.rpartition(".")
    if getattr(model.get_submodule(path), key).is_floating_point():
        values = _initialized(model, name, float("nan"))
        return None if values is None or values.is_meta or values.isnan().any() else values
    values, again = (_initialized(model, name, blank) for blank in (0, 1))
    return None if values is None or values.is_meta or not values.equal(again) else values
