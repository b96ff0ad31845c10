"""Megatron's and Meta's files. Their code needs GPUs, so these are cut as its source cuts them."""

import json
import shutil
from argparse import Namespace
from pathlib import Path

import pytest
import torch

from support.command import error_of, run, run_json
from support.ranks import assert_opens_as

pytestmark = pytest.mark.filterwarnings("ignore::tensorgraft.errors.Note")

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


@pytest.mark.parametrize(
    ("ranks", "stages", "is_gated"),
    [
        (1, [[[0]]], True),
        (2, [[[0, 1]]], False),
        (2, [[[0]], [[1, 2]], [[3]]], True),
        (2, [[[0], [2]], [[1], [3]]], True),
    ],
)
def test_megatron_s_tensor_and_pipeline_ranks_are_joined(ranks, stages, is_gated):
    assert_opens_as("run", write_megatron(ranks, stages, is_gated=is_gated))


def test_a_missing_rank_of_megatron_is_named_and_one_alone_is_a_piece():
    write_megatron(2, [[[0]], [[1]]])
    shutil.rmtree("run/iter_0000007/mp_rank_01_001")
    assert "mp_rank_01_001/model_optim_rng.pt: this rank is missing" in error_of("ls", "run")
    one = "run/iter_0000007/mp_rank_00_000"
    assert "all folders mp_rank_*" in run("ls", one).stderr
    assert run_json("convert", one, "out.safetensors", code=1)["checks"][0]["kind"] == "piece"


def test_expert_ranks_are_refused_by_name():
    write_megatron(1, [[[0]]], expert_model_parallel_size=2)
    assert "expert parallelism" in error_of("ls", "run")


def test_a_tensor_that_is_cut_in_an_unknown_way_is_refused(monkeypatch):
    monkeypatch.setitem(MEGATRON_LAYER, "mixer.in_proj.weight", ([4, 4], 0))
    write_megatron(2, [[[0]]])
    assert "its name does not tell how it is cut" in error_of("ls", "run")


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
            own[f"{name}.weight"] = share(whole[f"{name}.weight"], axis, rank * parts // count, parts)
        torch.save(own, f"consolidated.{rank:02}.pth")
    Path("params.json").write_text(json.dumps({"dim": 8, "n_heads": 4, "n_kv_heads": key_heads}))
    return whole


@pytest.mark.parametrize(("count", "token_axis", "key_heads"), [(1, 0, 4), (2, 1, 4), (4, 0, 2)])
def test_meta_s_files_are_joined(count, token_axis, key_heads):
    assert_opens_as(".", write_meta(count, token_axis, key_heads))


def test_meta_s_last_file_is_missed():
    write_meta(4)
    Path("consolidated.03.pth").unlink()
    assert "1 of its 4 ranks is missing: 'consolidated.03.pth'" in error_of("ls", ".")


@pytest.mark.parametrize("output", ["out.safetensors", "out.pt"])
def test_one_of_meta_s_files_is_not_passed_off_as_the_model(output):
    write_meta(2)
    Path("consolidated.01.pth").unlink()
    assert "consolidated.00.pth to consolidated.01.pth" in run("ls", ".").stderr
    assert run_json("convert", ".", output, code=1)["checks"][0]["kind"] == "piece"
    run("convert", "consolidated.00.pth", "narrow/consolidated.00.pth", "--cast", "bf16")
