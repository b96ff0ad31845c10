from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from tensorgraft import _arrays, _core, _meta_device, errors
from tensorgraft._checkpoint import Checkpoint, Source, open
from tensorgraft._graft import Graft, graft
from tensorgraft._live_optimizer import TorchOptimizers
from tensorgraft._live_tensorflow import TensorFlowVariables
from tensorgraft._live_torch import TorchModule, is_plain_module
from tensorgraft._options import Framework, GraftOptions, job_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

# The most tensor data in memory at once, besides the model itself.
BATCH_BYTES = 256 << 20


class LiveModel(Protocol):
    @property
    def framework(self) -> Framework: ...

    def checkpoint(self) -> _core.Checkpoint: ...

    def assign(self, values: Mapping[str, Any]) -> None: ...

    def finish(self) -> None: ...


def batches(tensors: dict[str, _core.Tensor]) -> Iterator[dict[str, _core.Tensor]]:
    batch: dict[str, _core.Tensor] = {}
    held = 0
    for name, tensor in tensors.items():
        if batch and held + tensor.nbytes > BATCH_BYTES:
            yield batch
            batch, held = {}, 0
        batch[name] = tensor
        held += tensor.nbytes
    yield batch


def restore(
    model: Any,
    src: Source,
    *,
    session: Any = None,
    optimizer: Any = None,
    **options: Unpack[GraftOptions],
) -> Graft:
    """Fills a live model from `src`, with graft's options and strictness, and returns the report.

    `model` is a torch module, or TensorFlow variables: a list, a dict by name, or a module or
    Keras model that has them. Graph-mode variables need a `session`, or a default one.

    A torch `optimizer` takes the state and the settings of the one that `src` has beside its model.
    If that has several, give a dict by their keys.

    An incomplete graft, a damaged file or a cast that overflows raises before anything is changed.
    """
    is_torch = is_plain_module(model)
    live: LiveModel = TorchModule(model) if is_torch else TensorFlowVariables(model, session)
    source, own = open(src), live.checkpoint()
    optimizers = None if optimizer is None else TorchOptimizers(model, optimizer)
    if optimizers:
        options["resume"] = True
    plan = graft(source, Checkpoint(optimizers.added_to(own) if optimizers else own), **options)
    result = plan.checkpoint()._core
    tensors = {name: result.at(name).tensor for name in plan._core.changed if own.has(name)}
    job = job_of(options, GraftOptions)
    assign_optimizers = optimizers.read(source, result, job) if optimizers else None

    # With several batches, all are verified first, so that damage leaves the model unchanged. A
    # source in memory may be the model itself under other names, so it is read in one batch.
    groups = list(batches(tensors)) if source.path else [tensors]
    if len(groups) > 1:
        _core.verify(list(tensors.values()), job)
    for group in groups:
        arrays = _arrays.read(list(group.values()), live.framework, job)
        live.assign(dict(zip(group, arrays, strict=True)))
        del arrays
    live.finish()
    if assign_optimizers:
        assign_optimizers()
    if is_torch:
        _meta_device.rebuild_buffers(model)
        errors._warn(_meta_device.notes_on(model))
    return plan
