"""Sees each place where a torch model's weights meet an activation, whatever its modules are."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tensorgraft import _core
from tensorgraft._running import torch_operations as operations
from tensorgraft._running.recorder import ByTensor, Recorder
from tensorgraft._running.runner import Observer, Stopped
from tensorgraft._running.torch_widening import call_wide
from tensorgraft._running.values import to_floats


def without_dispatch(function: Any) -> Any:
    """A copy that does not hand itself to the mode, so that the mode sees the calls within it."""
    names = function.__globals__ | {"has_torch_function": lambda _: False}
    copy = types.FunctionType(function.__code__, names, None, function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


multi_head_attention = without_dispatch(functional.multi_head_attention_forward)


class Weight(NamedTuple):
    tensor: torch.Tensor
    # Several if it is tied.
    names: list[str]
    is_buffer: bool
    # What the arithmetic on it shows, in a batch norm that is written out.
    leaf: _core.Leaf | None = None

    def name_in(self, module: str) -> str:
        return next((name for name in self.names if name.startswith(module + ".")), self.names[0])


class Derived(NamedTuple):
    """A tensor that comes from weights alone, as `weight.T` and `1 + weight` do."""

    weights: tuple[Weight, ...]
    # Computes it anew, from the weights as they are now.
    compute: Callable[[], torch.Tensor]
    version: int = -1


def flat(values: Any) -> list[torch.Tensor]:
    tensors = []
    for value in values:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple):
            tensors += flat(value)
    return tensors


class Tracer(TorchFunctionMode):
    def __init__(
        self,
        weights: dict[int, Weight],
        recorder: Recorder | None,
        observer: Observer | None,
        widens: bool,
    ) -> None:
        """A buffer that the model writes to is state, and is removed from `weights`."""
        super().__init__()
        self._weights, self._recorder, self._observer = weights, recorder, observer
        self._widens = widens
        self._derived = ByTensor[Derived]()
        # Counts the times that weights were assigned.
        self.version = 0
        self.is_paused = recorder is None and observer is None and not widens

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.is_paused:
            return function(*args, **kwargs)
        if function is functional.multi_head_attention_forward:
            with self:
                return multi_head_attention(*args, **kwargs)
        tensors = flat((*args, *kwargs.values()) if kwargs else args)
        name = getattr(function, "__name__", "")
        if name in operations.BY_EXAMPLE:
            tensors = tensors[:1]
        operands = [tensor for tensor in tensors if self._weights_of(tensor)]
        if operands and operands[0] is tensors[0] and operations.is_in_place(name, kwargs):
            written = self._weights_of(operands[0])
            if all(weight.is_buffer for weight in written):
                for weight in written:
                    self._weights.pop(id(weight.tensor), None)
                operands = []
        if not operands or operations.is_factory(name):
            result = self._call(function, args, kwargs)
            if self._recorder is not None and tensors:
                self._follow(self._recorder, name, kwargs, tensors, result)
            return result
        inputs = [tensor for tensor in tensors if tensor.dim() and not self._weights_of(tensor)]
        if inputs:
            return self._operate(function, args, kwargs, operands, inputs)
        return self._derive(function, args, kwargs, operands)

    def _weights_of(self, tensor: torch.Tensor) -> tuple[Weight, ...]:
        if (weight := self._weights.get(id(tensor))) is not None:
            return (weight,)
        derived = self._derived.get(tensor)
        return () if derived is None else derived.weights

    def _fresh(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._fresh, value))
        derived = self._derived.get(value)
        return value if derived is None or derived.version == self.version else derived.compute()

    def _call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not self._widens:
            return function(*args, **kwargs)
        is_in_place = operations.is_in_place(getattr(function, "__name__", ""), kwargs)
        return call_wide(function, args, kwargs, is_in_place)

    def _call_fresh(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        fresh = {key: self._fresh(value) for key, value in kwargs.items()}
        return self._call(function, self._fresh(args), fresh)

    def _derive(self, function: Any, args: Any, kwargs: Any, operands: list[torch.Tensor]) -> Any:
        result = self._call_fresh(function, args, kwargs)
        weights: dict[int, Weight] = {}
        leaves = operations.leaves_in(function.__name__, len(operands))
        for operand, leaf in zip(operands, leaves, strict=True):
            for weight in self._weights_of(operand):
                known = leaf if weight.leaf is None else weight.leaf
                weights.setdefault(id(weight.tensor), weight._replace(leaf=known))
        for at, tensor in enumerate(flat([result])):
            if tensor.is_floating_point() and not any(tensor is operand for operand in operands):

                def compute(at: int = at) -> torch.Tensor:
                    return flat([self._call_fresh(function, args, kwargs)])[at]

                self._derived.set(tensor, Derived(tuple(weights.values()), compute, self.version))
        return result

    def _follow(
        self, recorder: Recorder, name: str, kwargs: Any, tensors: list[torch.Tensor], result: Any
    ) -> None:
        is_in_place = operations.is_in_place(name, kwargs)
        if self._widens and not any(map(self._weights_of, tensors)):
            # A constant that was rounded stays so.
            for tensor in tensors:
                recorder.note_dtype(tensor)
        for tensor in tensors[:1] if is_in_place else flat([result]):
            if is_in_place or not any(tensor is given for given in tensors):
                parents = (node for given in tensors for node in recorder.flow_of(given).parents)
                recorder.computed(tensor, parents, tensors[0] if name in operations.VIEWS else None)
                recorder.note_shape(tensor)

    def _describe(
        self, function: Any, args: Any, kwargs: Any, operands: list[torch.Tensor]
    ) -> _core.Operation:
        module = self._recorder.module if self._recorder else ""
        rows: dict[str, tuple[str, _core.Leaf | None, bool]] = {}
        inputs_first = None
        for operand in operands:
            leaf = operations.leaf_of(operand, function, args, kwargs)
            for weight in self._weights_of(operand):
                name = weight.name_in(module)
                rows.setdefault(
                    name, (name, weight.leaf if leaf is None else leaf, weight.is_buffer)
                )
                if self._recorder is not None and not self._widens:
                    self._recorder.note_dtype(weight.tensor)
                if inputs_first is None:
                    inputs_first = operations.has_inputs_first(
                        operand, weight.tensor, function.__name__, args
                    )
        kind = operations.KINDS.get(function.__name__, _core.OperationKind.other)
        return _core.Operation(kind, module, list(rows.values()), inputs_first)

    def _operate(
        self,
        function: Any,
        args: Any,
        kwargs: Any,
        operands: list[torch.Tensor],
        inputs: list[torch.Tensor],
    ) -> Any:
        operation = self._describe(function, args, kwargs, operands)
        if self._observer is not None and not self._observer(operation, to_floats(inputs[0])):
            raise Stopped
        if self._recorder is None:
            return self._call_fresh(function, args, kwargs)
        recorder = self._recorder
        node = recorder.node(inputs[0])
        parents = [node for tensor in inputs for node in recorder.flow_of(tensor).parents]
        result = self._call(function, args, kwargs)
        outputs = flat([result]) or inputs[:1]
        for output in outputs:
            recorder.computed(output, parents)
        recorder.operation(operation, node, outputs[0])
        # A recurrent layer's last state comes with its sequence.
        for output in outputs[1:]:
            recorder.computed(output, [recorder.node(outputs[0])])
        return result
