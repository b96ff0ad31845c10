"""Merging an adapter and dequantizing, with the memory that the process is allowed held low."""

from pathlib import Path

from bench.contenders import convert, copy, limited
from bench.harness import DECODER_BYTES, Contender, Contest, Workspace, script


def rounded_means(folder: Path) -> dict[str, str]:
    """Two right results may differ in a last bit, so their digests would."""
    import torch
    from safetensors import safe_open

    with safe_open(folder / "model.safetensors", "pt") as file:
        names = sorted(file.keys())[::20]
        return {name: f"{file.get_tensor(name).sum(dtype=torch.float64):.0f}" for name in names}


def merge_lora(workspace: Workspace) -> Contest:
    folder = workspace.workload("llama")
    base, adapter = folder / "base", folder / "adapter"
    peer = script("peers.peft_merge", base, adapter, workspace.output)
    return Contest(
        limited(convert(base, workspace.output, "--lora", str(adapter))),
        [Contender("PEFT", peer, speedup=10), copy(base / "config.json", workspace, 1.5)],
        lambda _: rounded_means(workspace.output),
        cache_bytes=DECODER_BYTES,
    )


def dequantize_fp8(workspace: Workspace) -> Contest:
    """`cp` copies a model of the output's size."""
    folder = workspace.workload("llama")
    return Contest(
        limited(convert(folder / "fp8", workspace.output, "--dequantize", "bfloat16")),
        [copy(folder / "base/config.json", workspace, 1.2)],
        cache_bytes=DECODER_BYTES,
    )


JOBS = [merge_lora, dequantize_fp8]
