"""Runs a Keras model eagerly, with the `call` of each layer wrapped."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tensorgraft import _arrays, _core, _inputs
from tensorgraft._core import OperationKind as Kind
from tensorgraft._live_tensorflow import by_name
from tensorgraft._options import job_of
from tensorgraft._running.recorder import Recorder
from tensorgraft._running.runner import Observer, Runner, Stopped
from tensorgraft._running.values import map_tensors, tensors_in, to_floats, to_numpy
from tensorgraft._tensor import dtype_name

# By a part of the name of a layer's class, or of one of its bases.
KINDS = {
    "RNN": Kind.recurrent,
    "Dense": Kind.dense,
    "Conv": Kind.convolution,
    "Embedding": Kind.lookup,
    "Normalization": Kind.norm,
}


def kind_of(layer: Any) -> Kind | None:
    """None for a layer that is not one of Keras's own."""
    names = [base.__name__ for base in type(layer).__mro__ if "keras" in base.__module__]
    return next((kind for word, kind in KINDS.items() if any(word in n for n in names)), None)


def layers_in(layer: Any, name: str = "") -> Iterator[tuple[Any, str, list[Any]]]:
    """Each layer with its name and its own weights. A recurrent layer has those of its cell."""
    is_recurrent = kind_of(layer) == Kind.recurrent
    children = (
        [] if is_recurrent else list(layer._flatten_layers(include_self=False, recursive=False))
    )
    inner = {id(weight) for child in children for weight in child.weights}
    yield layer, name, [weight for weight in layer.weights if id(weight) not in inner]
    for child in children:
        yield from layers_in(child, f"{name}/{child.name}" if name else child.name)


def operation_of(
    kind: Kind | None, layer_name: str, weights: list[Any], names: Mapping[int, str]
) -> _core.Operation:
    """What a layer does with its own weights. `names` has the name of each by its id."""
    is_custom = kind is None
    operands = [(names[id(weight)], None, is_custom and not weight.trainable) for weight in weights]
    if kind is None:
        # A layer of the user's own may do anything, but with a matrix it mostly multiplies.
        kind = Kind.dense if any(len(weight.shape) == 2 for weight in weights) else Kind.other
    # Keras's own layers keep a matrix with its inputs first.
    return _core.Operation(kind, layer_name, operands, None if is_custom else True)


@contextlib.contextmanager
def wrapped(layer: Any, attribute: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Keras tracks what is set on a layer, so this goes past its __setattr__."""
    own = vars(layer)
    before = {attribute: own[attribute]} if attribute in own else {}
    function = getattr(layer, attribute)
    own[attribute] = functools.update_wrapper(functools.partial(wrapper, function), function)
    try:
        yield
    finally:
        del own[attribute]
        own.update(before)


def call_time_distributed(layer: Any, _call: Any, inputs: Any, **_: Any) -> Any:
    """TimeDistributed in one call. Keras 3 makes one for each step, or compiles them."""
    reshape = sys.modules["keras"].ops.reshape
    outputs = layer.layer(reshape(inputs, (-1, *inputs.shape[2:])), training=False)
    return reshape(outputs, (*inputs.shape[:2], *outputs.shape[1:]))


class LayerTracer:
    """Code between layers is not seen, so its results are taken to come from all unread outputs."""

    def __init__(self, recorder: Recorder | None, observer: Observer | None) -> None:
        self._recorder, self._observer = recorder, observer
        self._unread: set[int] = set()
        self._before_activation: Any = None

    def activate(self, activation: Callable[[Any], Any], values: Any) -> Any:
        self._before_activation = values
        return activation(values)

    def call(
        self, name: str, operation: _core.Operation | None, call: Any, *args: Any, **kwargs: Any
    ) -> Any:
        inputs = list(tensors_in((args, kwargs)))
        if (
            self._observer
            and operation
            and inputs
            and not self._observer(operation, to_floats(inputs[0]))
        ):
            raise Stopped
        recorder = self._recorder
        if recorder is None or not inputs:
            return call(*args, **kwargs)
        nodes = [self._node(recorder, tensor) for tensor in inputs]
        self._unread -= set(nodes)
        recorder.enter(name, inputs)
        self._before_activation, operations = None, recorder.trace.operations
        result = call(*args, **kwargs)
        if recorder.trace.operations > operations:
            nodes += self._unread
        outputs = list(tensors_in(result))
        if operation and outputs:
            made = outputs[0] if self._before_activation is None else self._before_activation
            recorder.computed(made, nodes)
            recorder.operation(operation, nodes[0], made)
            nodes = [recorder.node(made)]
        for output in outputs:
            if not recorder.knows(output):
                recorder.computed(output, nodes)
            self._unread.add(recorder.node(output))
        self._before_activation = None
        recorder.leave(result)
        return result

    def _node(self, recorder: Recorder, tensor: Any) -> int:
        if not recorder.knows(tensor):
            recorder.computed(tensor, self._unread or range(recorder.trace.nodes)[-1:])
        return recorder.node(tensor)


class KerasRunner(Runner):
    channel_moves = ((1, -1), (-3, -1))

    def __init__(self, model: Any, inputs: Any, adapt: Callable[[Any], Any] | None = None) -> None:
        super().__init__(inputs, adapt)
        self._model = model
        self._job = job_of({})
        self._assigned: set[str] = set()

    @contextlib.contextmanager
    def _borrowed(self) -> Iterator[None]:
        if not self._model.built:
            self.run(0, None)
        self._variables = {name: parts[0] for name, parts in by_name(self._model.weights).items()}
        self._originals = {name: np.array(one.numpy()) for name, one in self._variables.items()}
        self.weights = _inputs.checkpoint_of(self._originals)
        try:
            yield
        finally:
            if not self.keeps_weights:
                self.reset()

    def parameters(self) -> list[str]:
        return list(self._variables)

    def reset(self) -> None:
        while self._assigned:
            name = self._assigned.pop()
            self._variables[name].assign(self._originals[name])

    def assign(self, tensors: list[tuple[str, _core.Tensor]]) -> None:
        arrays = _arrays.read([tensor for _, tensor in tensors], "numpy", self._job)
        for (name, _), array in zip(tensors, arrays, strict=True):
            self._assigned.add(name)
            variable = self._variables[name]
            variable.assign(array.astype(_arrays.numpy_dtype(dtype_name(variable.dtype))))

    @contextlib.contextmanager
    def _traced(self, tracer: LayerTracer, is_recording: bool) -> Iterator[None]:
        names = {id(variable): name for name, variable in self._variables.items()}
        layers = {
            id(layer): (layer, name, own)
            for layer, name, own in reversed([*layers_in(self._model)])
        }
        with contextlib.ExitStack() as stack:
            for layer, name, own in layers.values():
                kind = kind_of(layer)
                if type(layer).__module__ == "keras.src.layers.rnn.time_distributed":
                    stack.enter_context(
                        wrapped(layer, "call", functools.partial(call_time_distributed, layer))
                    )
                if own or is_recording:
                    operation = operation_of(kind, name, own, names) if own else None
                    call = functools.partial(tracer.call, name, operation)
                    stack.enter_context(wrapped(layer, "call", call))
                if (
                    is_recording
                    and kind in (Kind.dense, Kind.convolution)
                    and vars(layer).get("activation")
                ):
                    stack.enter_context(wrapped(layer, "activation", tracer.activate))
            yield

    def _call(self, inputs: Any, recorder: Recorder | None, observer: Observer | None) -> Any:
        inputs = map_tensors(to_numpy, inputs)
        tracer = LayerTracer(recorder, observer)
        with contextlib.ExitStack() as stack:
            if "torch" in sys.modules:
                stack.enter_context(sys.modules["torch"].no_grad())
            if recorder or observer:
                stack.enter_context(self._traced(tracer, recorder is not None))
            # A functional model takes all of its inputs as one argument.
            if getattr(self._model, "inputs", None) or not isinstance(inputs, tuple | Mapping):
                return self._model(
                    list(inputs) if isinstance(inputs, tuple) else inputs, training=False
                )
            if isinstance(inputs, Mapping):
                return self._model(**inputs, training=False)
            return self._model(*inputs, training=False)
