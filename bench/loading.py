"""Reading a whole checkpoint into arrays, from Python. Imports are not counted."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness import Contender, Contest, Workspace, script


def report(load: Callable[[], Mapping[str, Any]]) -> None:
    # A virtual machine hands idle memory back to its host, and the next touch then costs more than
    # the load itself. So memory is warmed for every contender, as the page cache is.
    np.ones(2 << 30, np.uint8)
    start = time.perf_counter()
    arrays = load()
    seconds = time.perf_counter() - start
    samples = {name: float(array.reshape(-1)[::4099].max()) for name, array in arrays.items()}
    print(sorted(samples.items()), seconds, sep="\n")


def with_tensorgraft(path: str, framework: Any) -> None:
    import tensorgraft as tg

    __import__(framework)
    report(lambda: tg.load(path, framework))


def with_tensorflow(path: str) -> None:
    import tensorflow as tf

    def load() -> dict[str, Any]:
        reader = tf.train.load_checkpoint(path)
        return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}

    report(load)


def with_torch(path: str) -> None:
    import torch

    report(lambda: torch.load(path, weights_only=True))


def with_safetensors(path: str) -> None:
    from safetensors.numpy import load_file

    report(lambda: load_file(path))


def contest(path: Path, framework: str, peer: str, speedup: float) -> Contest:
    theirs = script(f"loading.with_{peer.lower()}", path)
    return Contest(
        Contender(
            "tensorgraft", script("loading.with_tensorgraft", path, framework), times_itself=True
        ),
        [Contender(peer, theirs, speedup=speedup, times_itself=True)],
        lambda stdout: stdout.splitlines()[0],
    )


@contextmanager
def load_tensorflow(workspace: Workspace) -> Iterator[Contest]:
    yield contest(workspace.workload("tensorflow_decoder") / "model", "numpy", "TensorFlow", 3)


@contextmanager
def load_torch(workspace: Workspace) -> Iterator[Contest]:
    yield contest(workspace.workload("torch_decoder") / "model.pt", "torch", "torch", 4)


@contextmanager
def load_safetensors(workspace: Workspace) -> Iterator[Contest]:
    yield contest(
        workspace.workload("safetensors_decoder") / "model.safetensors", "numpy", "safetensors", 4
    )


JOBS = [load_tensorflow, load_torch, load_safetensors]
