"""Runs a torch module on copies of the tensors that change, so that its own stay as they are."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from tensorgraft import _arrays, _core, _inputs
from tensorgraft._live_torch import TorchModule
from tensorgraft._options import job_of
from tensorgraft._restore import batches
from tensorgraft._running.recorder import Recorder
from tensorgraft._running.runner import Observer, Runner
from tensorgraft._running.torch_tracer import Tracer, Weight
from tensorgraft._running.torch_widening import NARROW, widened
from tensorgraft._running.values import map_tensors
from tensorgraft.errors import InvalidArgumentError


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Without TensorFloat-32, whose rounding no dtype shows."""
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, allow_tf32=False):
            yield
    finally:
        torch.set_float32_matmul_precision(precision)


class TorchRunner(Runner):
    channel_moves = ((-1, 1), (-1, -3))

    def __init__(
        self, model: Any, inputs: Any, adapt: Callable[[Any], Any] | None, widens: bool
    ) -> None:
        """If it `widens`, a 16-bit model computes in float32."""
        super().__init__(inputs, adapt)
        self._model = model = getattr(model, "_orig_mod", model)  # Within torch.compile's wrapper.
        tensors = [*model.parameters(), *model.buffers()]
        if any(tensor.is_meta for tensor in tensors):
            raise InvalidArgumentError(
                "a model that is to run needs memory, and this one is on the meta device"
            )
        if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
            raise InvalidArgumentError(
                "TorchScript does not show its layers; give the module from which it was made"
            )
        example = next((t for t in tensors if t.is_floating_point()), torch.zeros(()))
        self._device, self._dtype = example.device, example.dtype
        self._devices = {tensor.device for tensor in tensors}
        self._widens = widens and any(tensor.dtype in NARROW for tensor in tensors)
        self._tracer = Tracer({}, None, None, False)
        self._job = job_of({})
        # By id: each tensor whose memory is swapped, with its own.
        self._originals: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        # By id: the values that were assigned.
        self._assigned: dict[int, torch.Tensor] = {}

    def _find_weights(self) -> None:
        self.weights = TorchModule(self._model).checkpoint()
        self._weights: dict[int, Weight] = {}
        # Tied names may be one parameter, or several with one memory.
        self._tied: dict[str, list[torch.Tensor]] = {}
        ties: dict[Any, list[torch.Tensor]] = {}
        for name, tensor in _inputs.tensors_in(self._model.state_dict(keep_vars=True)).items():
            self._tied[name] = ties.setdefault(_inputs.identity_of(tensor), [])
            self._tied[name].append(tensor)
            if tensor.is_floating_point():
                weight = Weight(tensor, [], not isinstance(tensor, torch.nn.Parameter))
                self._weights.setdefault(id(tensor), weight).names.append(name)

    @contextlib.contextmanager
    def _borrowed(self) -> Iterator[None]:
        self._find_weights()
        modes = [(module, module.training) for module in self._model.modules()]
        self._buffers = [(module, dict(module._buffers)) for module, _ in modes if module._buffers]
        accelerators = [device for device in self._devices if device.type == "cuda"]
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng(accelerators))
            if accelerators:
                stack.enter_context(full_precision())
            stack.callback(self._give_back, modes)
            # Some modules change their weights in eval(), so only the flag is set.
            for module, _ in modes:
                module.training = False
            for buffer in self._model.buffers():
                if not buffer.is_inference():
                    self._swap(buffer, buffer.data.clone())
            yield

    def _swap(self, tensor: torch.Tensor, values: torch.Tensor) -> None:
        self._originals.setdefault(id(tensor), (tensor, tensor.data))
        tensor.data = values

    def _give_back(self, modes: list[tuple[Any, bool]]) -> None:
        for module, mode in modes:
            module.training = mode
        for key, (tensor, original) in self._originals.items():
            tensor.data = original
            if self.keeps_weights and key in self._assigned:
                tensor.detach().copy_(self._assigned.pop(key))

    def assign(self, tensors: list[tuple[str, _core.Tensor]]) -> None:
        for batch in batches(dict(tensors)):
            arrays = _arrays.read(list(batch.values()), "torch", self._job)
            for name, array in zip(batch, arrays, strict=True):
                values = self._fitted(name, array)
                for tensor in self._tied[name]:
                    self._assigned[id(tensor)] = values
                    is_buffer = not isinstance(tensor, torch.nn.Parameter)
                    self._swap(tensor, values.clone() if is_buffer else values)
        self._tracer.version += 1

    def parameters(self) -> list[str]:
        return [
            weight.names[0]
            for weight in self._weights.values()
            if not weight.is_buffer or weight.names[0].endswith(("running_mean", "running_var"))
        ]

    def reset(self) -> None:
        for key in self._assigned:
            tensor, original = self._originals[key]
            tensor.data = original if isinstance(tensor, torch.nn.Parameter) else original.clone()
        self._assigned.clear()

    def _fitted(self, name: str, array: Any) -> Any:
        """On the weight's device and in its dtype, except where that rounds in a widened run."""
        first = self._tied[name][0]
        values = array.to(self._originals.get(id(first), (first, first))[1].dtype)
        if values.dtype in NARROW and not values.to(array.dtype).equal(array):
            if array.isfinite().all() and not values.isfinite().all():
                raise InvalidArgumentError(f"{name!r} would get values that its dtype cannot hold")
            values = array.float() if self._widens else values
        return values.to(first.device)

    def _to_torch(self, value: Any) -> torch.Tensor:
        """A copy, since a model may write to its input."""
        tensor = (
            value.detach() if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))
        )
        dtype = self._dtype if tensor.is_floating_point() else None
        return tensor.to(self._device, widened(dtype) if self._widens else dtype, copy=True)

    @contextlib.contextmanager
    def _hooked(self, recorder: Recorder) -> Iterator[None]:
        def untraced(function: Callable[..., None]) -> Callable[..., None]:
            def hook(*arguments: Any) -> None:
                self._tracer.is_paused = True
                function(*arguments)
                self._tracer.is_paused = False

            return hook

        names = {id(module): name for name, module in self._model.named_modules()}
        enter = untraced(lambda module, *arguments: recorder.enter(names[id(module)], arguments))
        leave = untraced(lambda _module, _arguments, result: recorder.leave(result))
        with contextlib.ExitStack() as stack:
            for module in self._model.modules():
                stack.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
                stack.enter_context(module.register_forward_hook(leave))
            yield

    @contextlib.contextmanager
    def _same_buffers(self) -> Iterator[None]:
        """Each run starts from the same state, whatever the last one wrote to a cache."""
        versions = [(b, b._version) for b in self._model.buffers() if id(b) in self._originals]
        try:
            yield
        finally:
            for module, buffers in self._buffers:
                module._buffers.update(buffers)
            for buffer, version in versions:
                if buffer._version != version:
                    buffer.data = self._assigned.get(
                        id(buffer), self._originals[id(buffer)][1]
                    ).clone()

    def _call(self, inputs: Any, recorder: Recorder | None, observer: Observer | None) -> Any:
        inputs = map_tensors(self._to_torch, inputs)
        # Even a tracer that is paused keeps torch's layers off their fused paths, which treat
        # padding in another way.
        self._tracer = Tracer(self._weights, recorder, observer, self._widens)
        hooks = self._hooked(recorder) if recorder else contextlib.nullcontext()
        with self._same_buffers(), hooks, torch.no_grad(), self._tracer:
            if isinstance(inputs, Mapping):
                return self._model(**inputs)
            return self._model(*inputs) if isinstance(inputs, tuple) else self._model(inputs)
