"""Follows the flow of data through one run, and hands it to the core as a trace."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable
from typing import Any, Generic, NamedTuple, TypeVar

from tensorgraft import _core
from tensorgraft._running.values import tensors_in, to_floats
from tensorgraft._tensor import dtype_name

Value = TypeVar("Value")


class ByTensor(Generic[Value]):
    """A value for each of some tensors, which it does not keep alive."""

    def __init__(self) -> None:
        self._values: dict[int, tuple[weakref.ref[Any], Value]] = {}

    def get(self, tensor: Any) -> Value | None:
        found = self._values.get(id(tensor))
        return found[1] if found is not None and found[0]() is tensor else None

    def set(self, tensor: Any, value: Value) -> None:
        self._values[id(tensor)] = weakref.ref(tensor), value


class Flow(NamedTuple):
    # The nearest nodes from which a tensor was computed, or the node that it is.
    parents: frozenset[int]
    # Equal for the views of one tensor.
    origin: int
    is_node: bool = False


class Recorder:
    def __init__(self, with_calls: bool) -> None:
        self.trace = _core.Trace()
        self._with_calls = with_calls
        self._flows = ByTensor[Flow]()
        self._origins = itertools.count(1)
        # The calls that have not returned: the name, the input, and the operations before it.
        self._calls: list[tuple[str, int | None, int]] = []

    @property
    def module(self) -> str:
        return self._calls[-1][0] if self._calls else ""

    def knows(self, tensor: Any) -> bool:
        return self._flows.get(tensor) is not None

    def flow_of(self, tensor: Any) -> Flow:
        flow = self._flows.get(tensor)
        if flow is None:
            self._flows.set(tensor, flow := Flow(frozenset(), next(self._origins)))
        return flow

    def computed(self, result: Any, parents: Iterable[int], view_of: Any = None) -> None:
        origin = next(self._origins) if view_of is None else self.flow_of(view_of).origin
        self._flows.set(result, Flow(frozenset(parents), origin))

    def node(self, tensor: Any) -> int:
        """Copies the values into the trace, unless it has them."""
        flow = self.flow_of(tensor)
        if flow.is_node:
            return min(flow.parents)
        node = self.trace.add_node(to_floats(tensor), list(flow.parents), flow.origin)
        self._flows.set(tensor, Flow(frozenset([node]), flow.origin, is_node=True))
        self.note_dtype(tensor)
        return node

    def operation(self, operation: _core.Operation, node: int, output: Any) -> None:
        self.trace.add_operation(operation, node, self.node(output))
        self.note_shape(output)

    def note_shape(self, tensor: Any) -> None:
        """The last axis of a tensor that goes by heads may have the size of one."""
        if len(tensor.shape) > 3:
            self.trace.add_head_size(tensor.shape[-1])

    def note_dtype(self, tensor: Any) -> None:
        if (name := dtype_name(tensor.dtype)) in ("float16", "bfloat16"):
            self.trace.add_dtype(name)

    def enter(self, name: str, arguments: Any) -> None:
        first = next(tensors_in(arguments), None) if self._with_calls else None
        node = None if first is None else self.node(first)
        self._calls.append((name, node, self.trace.operations))

    def leave(self, result: Any) -> None:
        name, node, first_operation = self._calls.pop()
        first = next(tensors_in(result), None) if self._with_calls else None
        if first is not None:
            self.trace.add_call(name, node, self.node(first), first_operation)

    def finish(self, outputs: Any) -> _core.Trace:
        self.trace.outputs = [self.node(tensor) for tensor in tensors_in(outputs)]
        return self.trace
