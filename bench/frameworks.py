"""Keras' and ONNX's files, against `cp`."""

from pathlib import Path

from bench.contenders import convert, copy, limited
from bench.harness import DECODER_BYTES, Contest, Workspace


def to_safetensors(source: Path, workspace: Workspace) -> Contest:
    return Contest(
        limited(convert(source, workspace.output / "model.safetensors")),
        [copy(source, workspace, within=1.1)],
        cache_bytes=DECODER_BYTES,
    )


def keras_to_safetensors(workspace: Workspace) -> Contest:
    return to_safetensors(workspace.workload("keras_decoder") / "model.weights.h5", workspace)


def onnx_to_safetensors(workspace: Workspace) -> Contest:
    return to_safetensors(workspace.workload("onnx_decoder") / "model.onnx", workspace)


JOBS = [keras_to_safetensors, onnx_to_safetensors]
