"""Megatron's and Meta's files. Their code needs GPUs, so these are cut as its source cuts them."""

import json
from argparse import Namespace
from pathlib import Path

import torch

# The shape, and the axis that is cut.
MEGATRON_LAYER = {
    "self_attention.linear_qkv.layer_norm_weight": ([4], None),
    "self_attention.linear_qkv.weight": ([8, 4], 0),
    "self_attention.linear_qkv.bias": ([8], 0),
    "self_attention.linear_proj.weight": ([4, 4], 1),
    "self_attention.linear_proj.bias": ([4], None),
    "mlp.linear_fc1.weight": ([12, 4], 0),
    "mlp.linear_fc2.weight": ([4, 6], 1),
    "mlp.router.weight": ([2, 4], None),
}


def share(tensor, axis, rank, count):
    return (tensor if axis is None else tensor.chunk(count, axis)[rank]).clone()


def write_megatron(tensor_ranks, stages, *, is_gated=True, **settings):
    """`stages` has the numbers of the layers in each chunk of each stage. Returns the model."""
    layers = sorted(layer for stage in stages for chunk in stage for layer in chunk)
    whole = {"embedding.word_embeddings.weight": torch.randn(6, 4)}
    for layer in layers:
        for name, (shape, _) in MEGATRON_LAYER.items():
            whole[f"decoder.layers.{layer}.{name}"] = torch.randn(shape)
    args = Namespace(tensor_model_parallel_size=tensor_ranks, swiglu=is_gated, **settings)
    args.pipeline_model_parallel_size = len(stages)

    def chunk_of(numbers, rank):
        own = {"decoder.layers.0.mlp.linear_fc1._extra_state": torch.zeros(1, dtype=torch.uint8)}
        if 0 in numbers:
            name = "embedding.word_embeddings.weight"
            own[name] = share(whole[name], 0, rank, tensor_ranks)
        for at, layer in enumerate(numbers):
            for name, (_, axis) in MEGATRON_LAYER.items():
                tensor = whole[f"decoder.layers.{layer}.{name}"]
                parts = tensor.chunk(2 if is_gated and "fc1" in name else 1)
                shares = [share(part, axis, rank, tensor_ranks) for part in parts]
                own[f"decoder.layers.{at}.{name}"] = torch.cat(shares)
        return own

    for number, stage in enumerate(stages):
        for rank in range(tensor_ranks):
            ending = f"_{number:03}" if len(stages) > 1 else ""
            folder = Path(f"run/iter_0000007/mp_rank_{rank:02}{ending}")
            folder.mkdir(parents=True)
            keys = [f"model{at}" for at in range(len(stage))] if len(stage) > 1 else ["model"]
            state = {key: chunk_of(chunk, rank) for key, chunk in zip(keys, stage, strict=True)}
            state |= {"args": args, "checkpoint_version": 3.0}
            torch.save(state, folder / "model_optim_rng.pt")
    Path("run/latest_checkpointed_iteration.txt").write_text("7\n")
    return whole


def write_meta(count, token_axis=1, key_heads=4):
    shapes = {"tok_embeddings": ([12, 8], token_axis), "norm": ([8], None), "output": ([12, 8], 0)}
    keys = [2 * key_heads, 8], 0
    layer = {"attention.wq": ([8, 8], 0), "attention.wk": keys, "attention.wo": ([8, 8], 1)}
    layer |= {"feed_forward.w1": ([4, 8], 0), "feed_forward.w2": ([8, 4], 1)}
    shapes |= {f"layers.0.{name}": value for name, value in layer.items()}
    whole = {f"{name}.weight": torch.randn(shape) for name, (shape, _) in shapes.items()}
    for rank in range(count):
        own = {}
        for name, (_, axis) in shapes.items():
            parts = min(count, key_heads) if "wk" in name else count
            own[f"{name}.weight"] = share(
                whole[f"{name}.weight"], axis, rank * parts // count, parts
            )
        torch.save(own, f"consolidated.{rank:02}.pth")
    Path("params.json").write_text(json.dumps({"dim": 8, "n_heads": 4, "n_kv_heads": key_heads}))
    return whole
