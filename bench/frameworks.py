"""Keras' and ONNX's files, against `cp`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.computing import limited
from bench.files import convert, copy
from bench.harness import DECODER_BYTES, Contest, Workspace


def to_safetensors(source: Path, workspace: Workspace) -> Contest:
    return Contest(
        limited(convert(source, workspace.output / "model.safetensors")),
        [copy(source, workspace, within=1.1)],
        cache_bytes=DECODER_BYTES,
    )


@contextmanager
def keras_to_safetensors(workspace: Workspace) -> Iterator[Contest]:
    yield to_safetensors(workspace.workload("keras_decoder") / "model.weights.h5", workspace)


@contextmanager
def onnx_to_safetensors(workspace: Workspace) -> Iterator[Contest]:
    yield to_safetensors(workspace.workload("onnx_decoder") / "model.onnx", workspace)


JOBS = [keras_to_safetensors, onnx_to_safetensors]
