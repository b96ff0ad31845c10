"""`match` on two models of 100,000 tensors, against the time to list both."""

import json
from pathlib import Path

from bench.harness import PROGRAM, Contender, Contest, Workspace

WIDTH = 4


def layers_of_source(block: int) -> dict[str, list[int]]:
    fused = {"attn.qkv": [3 * WIDTH, WIDTH], "attn.proj": [WIDTH, WIDTH]}
    wide = {"mlp.fc1": [5 * WIDTH, WIDTH], "mlp.fc2": [WIDTH, 5 * WIDTH]}
    norms = {"norm1": [WIDTH], "norm2": [WIDTH], "attn.q_norm": [2], "attn.k_norm": [2]}
    return {f"blocks.{block}.{name}": shape for name, shape in (fused | wide | norms).items()}


def layers_of_target(block: int) -> dict[str, list[int]]:
    apart = {f"self_attn.{role}_proj": [WIDTH, WIDTH] for role in "qkvo"}
    wide = {"up_proj": [5 * WIDTH, WIDTH], "down_proj": [WIDTH, 5 * WIDTH]}
    norms = {"input_layernorm": [WIDTH], "post_attention_layernorm": [WIDTH]}
    return {f"layers.{block + 1}.{name}": shape for name, shape in (apart | wide | norms).items()}


def write_pair(folder: Path, tensors: int) -> None:
    import numpy as np
    from safetensors.numpy import save_file

    random = np.random.default_rng(0)
    for side, layers_of in (("source", layers_of_source), ("target", layers_of_target)):
        arrays = {
            f"{name}.{leaf}": random.random(sizes, dtype=np.float32)
            for block in range(tensors // 16)
            for name, shape in layers_of(block).items()
            for leaf, sizes in (("weight", shape), ("bias", shape[:1]))
        }
        save_file(arrays, folder / f"{side}-{tensors}.safetensors")


def match_many(workspace: Workspace) -> Contest:
    folder = workspace.root / "model_pairs"
    folder.mkdir(parents=True, exist_ok=True)

    def pair(tensors: int) -> list[Path]:
        paths = [folder / f"{side}-{tensors}.safetensors" for side in ("source", "target")]
        if not paths[1].exists():
            write_pair(folder, tensors)
        return paths

    def outcome(stdout: str) -> object:
        report = json.loads(stdout)
        assert len(report["pairs"]) == 100_000
        return report["unmatched"]

    both = '"$0" ls "$1" --json && "$0" ls "$2" --json'
    return Contest(
        Contender("tensorgraft", [PROGRAM, "match", *pair(100_000), "--json"]),
        [
            Contender("`ls` of both", ["sh", "-c", both, PROGRAM, *pair(100_000)], within=5),
            Contender("a tenth as many", [PROGRAM, "match", *pair(10_000), "--json"], within=15),
        ],
        outcome,
    )


JOBS = [match_many]
