"""What the runners of all frameworks share. The core calls their public methods."""

from __future__ import annotations

import abc
import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorgraft import _core
from tensorgraft._running.inputs import similar_inputs, with_channels_moved
from tensorgraft._running.recorder import Recorder
from tensorgraft._running.values import tensors_in, to_floats

Observer = Callable[[_core.Operation, NDArray[np.float32]], bool]


class Stopped(BaseException):
    """An observer has ended the run. No handler in a model's code catches it."""


class Runner(abc.ABC):
    # The pairs of axes to try, from and to, for inputs that were made for the other framework.
    channel_moves: tuple[tuple[int, int], ...]
    # As they were when the model was borrowed.
    weights: _core.Checkpoint

    def __init__(self, inputs: Any, adapt: Callable[[Any], Any] | None = None) -> None:
        self._inputs = {0: inputs}
        self._adapt = adapt or (lambda given: given)
        self._outputs: dict[int, list[NDArray[np.float32]]] = {}
        self.keeps_weights = False

    @abc.abstractmethod
    def assign(self, tensors: list[tuple[str, _core.Tensor]]) -> None: ...

    @abc.abstractmethod
    def parameters(self) -> list[str]: ...

    @abc.abstractmethod
    def reset(self) -> None: ...

    @abc.abstractmethod
    def _call(self, inputs: Any, recorder: Recorder | None, observer: Observer | None) -> Any: ...

    @abc.abstractmethod
    def _borrowed(self) -> contextlib.AbstractContextManager[None]: ...

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Afterwards all is as it was, except for the weights if `keeps_weights` has been set."""
        states = random.getstate(), np.random.get_state()
        try:
            with self._borrowed():
                yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])

    def find_channels(self) -> None:
        """Moves the channels of the inputs, if the model takes them only in that way."""
        try:
            self.run(0, None)
        except Exception:
            given = self._adapt
            for source, destination in self.channel_moves:
                self._adapt = lambda inputs: with_channels_moved(given(inputs), source, destination)  # noqa: B023
                with contextlib.suppress(Exception):
                    self.run(0, None)
                    return
            raise

    def _input(self, index: int) -> Any:
        if index not in self._inputs:
            self._inputs[index] = similar_inputs(self._inputs[0], index)
        return self._inputs[index]

    def has_input(self, index: int) -> bool:
        """Only the reference is asked, and it may refuse an input that was made for it."""
        if index > 0 and index not in self._outputs and self._input(index) is not None:
            with contextlib.suppress(Exception):
                self._outputs[index] = self.run(index, None)
        outputs = self._outputs.get(index)
        return index == 0 or (outputs is not None and not any(np.isnan(o).any() for o in outputs))

    def record(self, index: int, with_calls: bool) -> _core.Trace:
        recorder = Recorder(with_calls)
        return recorder.finish(self._call(self._adapt(self._input(index)), recorder, None))

    def run(self, index: int, observer: Observer | None) -> list[NDArray[np.float32]]:
        if index in self._outputs:
            return self._outputs[index]
        try:
            outputs = self._call(self._adapt(self._input(index)), None, observer)
        except Stopped:
            return []
        return [to_floats(tensor) for tensor in tensors_in(outputs)]
