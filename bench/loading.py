"""Opening checkpoints and reading them into arrays, from Python. Imports are not counted.

Each `*_shapes` and `*_arrays` function imports its library and returns the call to time.
"""

import hashlib
import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.contenders import cat, with_floor
from bench.harness import COLD, DECODER_BYTES, Contender, Contest, Workspace, evict, script
from bench.memory import IDLE_SECONDS, warm_again
from bench.workloads import tiny_names

Call = Callable[[str], Mapping[str, Any]]


def tensorgraft_shapes() -> Call:
    import tensorgraft as tg

    return lambda path: tg.open(path).shapes()


def tensorflow_shapes() -> Call:
    import tensorflow as tf

    return lambda path: tf.train.load_checkpoint(path).get_variable_to_shape_map()


def torch_shapes() -> Call:
    import torch

    load = partial(torch.load, weights_only=True, mmap=True)
    return lambda path: {name: tensor.shape for name, tensor in load(path).items()}


def safetensors_shapes() -> Call:
    from safetensors import safe_open

    def shapes(path: str) -> dict[str, Any]:
        with safe_open(path, "numpy") as file:
            return {name: file.get_slice(name).get_shape() for name in file.offset_keys()}

    return shapes


def ztensor_shapes() -> Call:
    import ztensor

    return lambda path: {name: tensor.shape for name, tensor in ztensor.index(path).items()}


def tensorgraft_arrays() -> Call:
    import tensorgraft as tg

    return tg.load


def tensorgraft_tensors() -> Call:
    import torch  # noqa: F401

    import tensorgraft as tg

    return partial(tg.load, framework="torch")


def tensorflow_arrays() -> Call:
    import tensorflow as tf

    def load(path: str) -> dict[str, Any]:
        reader = tf.train.load_checkpoint(path)
        return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}

    return load


def torch_arrays() -> Call:
    import torch

    return partial(torch.load, weights_only=True)


def safetensors_arrays() -> Call:
    """Copies out of a mapping, which was faster than its `pread` backend."""
    from safetensors.numpy import load_file

    return partial(load_file, backend="mmap")


def ztensor_arrays() -> Call:
    """Its arrays map the file, so owning one means copying it."""
    import ztensor

    return lambda path: {name: np.from_dlpack(t).copy() for name, t in ztensor.open(path).items()}


def fastsafetensors_arrays() -> Call:
    import torch  # noqa: F401
    from fastsafetensors import fastsafe_open

    def load(path: str) -> dict[str, Any]:
        with fastsafe_open(path, nogds=True) as file:
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118

    return load


def timed(function: str, path: str, memory: str) -> None:
    """Prints a digest of the result, and then the seconds that the call took."""
    call = globals()[function]()
    if memory == "idle":
        time.sleep(IDLE_SECONDS)
    warm_again()
    start = time.perf_counter()
    result = call(path)
    seconds = time.perf_counter() - start
    digest = hashlib.sha256()
    for name, value in sorted(result.items()):
        sample = np.asarray(value).reshape(-1)[:: 1 if function.endswith("shapes") else 4099]
        digest.update(name.encode() + sample.tobytes())
    print(digest.hexdigest(), seconds, flush=True)
    os._exit(0)  # Unloading a framework takes a second.


def bare_dict(count: str) -> None:
    """Prints how long Python takes to make a dict of so many names, with no file to read."""
    text = " ".join(tiny_names(int(count), "."))
    warm_again()
    start = time.perf_counter()
    shapes = dict.fromkeys(text.split(), (2, 4))
    print(len(shapes), time.perf_counter() - start)


def opening(path: Path, count: int, peers: Mapping[str, float]) -> Contest:
    shapes = contest(path, "shapes", peers)
    command = script("loading.bare_dict", str(count))
    floor = Contender("Python's dict alone", command, within=math.inf, times_itself=True)
    return with_floor(shapes, floor)


def contest(path: Path, ours: str, peers: Mapping[str, float], memory: str = "warm") -> Contest:
    """`peers` has the speedup that we aim at for each."""

    def contender(name: str, function: str, speedup: float | None = None) -> Contender:
        command = script("loading.timed", f"{name.lower()}_{function}", path, memory)
        return Contender(name, command, speedup=speedup, times_itself=True)

    theirs = "shapes" if ours == "shapes" else "arrays"
    return Contest(
        contender("tensorgraft", ours),
        [contender(name, theirs, speedup) for name, speedup in peers.items()],
        lambda stdout: stdout.split()[-2],
        cache_bytes=None if memory == "idle" else 0,
    )


def open_tensorflow(workspace: Workspace) -> Contest:
    source = workspace.workload("tensorflow_tiny", "100000") / "model"
    return opening(source, 100_000, {"TensorFlow": 5})


def open_torch(workspace: Workspace) -> Contest:
    source = workspace.workload("torch_tiny", "100000") / "model.pt"
    return opening(source, 100_000, {"torch": 50, "ztensor": 1})


def open_safetensors(workspace: Workspace) -> Contest:
    source = workspace.workload("safetensors_tiny", "100000") / "model.safetensors"
    return opening(source, 100_000, {"safetensors": 5, "ztensor": 1})


def load_tensorflow(workspace: Workspace) -> Contest:
    return contest(workspace.workload("tensorflow_decoder") / "model", "arrays", {"TensorFlow": 3})


def load_torch(workspace: Workspace) -> Contest:
    source = workspace.workload("torch_decoder") / "model.pt"
    return contest(source, "tensors", {"torch": 4, "ztensor": 1})


def load_safetensors(workspace: Workspace) -> Contest:
    source = workspace.workload("safetensors_decoder") / "model.safetensors"
    return contest(source, "arrays", {"safetensors": 4, "ztensor": 1, "fastsafetensors": 1})


def load_idle_memory(workspace: Workspace) -> Contest:
    source = workspace.workload("safetensors_decoder") / "model.safetensors"
    return contest(source, "arrays", {"safetensors": 4}, "idle")


def load_cold(workspace: Workspace) -> Contest:
    source = workspace.workload("safetensors_decoder") / "model.safetensors"
    warm = with_floor(contest(source, "arrays", {"safetensors": 1}), cat(source, COLD))
    return replace(warm, reset=lambda: evict(source.parent), cache_bytes=DECODER_BYTES)


def load_table(workspace: Workspace) -> Contest:
    source = workspace.workload("tensorflow_embeddings") / "model"
    return contest(source, "arrays", {"TensorFlow": 3})


JOBS = [
    open_tensorflow,
    open_torch,
    open_safetensors,
    load_tensorflow,
    load_torch,
    load_safetensors,
    load_idle_memory,
    load_cold,
    load_table,
]
