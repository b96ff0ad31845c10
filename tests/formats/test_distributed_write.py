"""`--to dcp`, judged by torch.distributed.checkpoint."""

import argparse
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import tensorgraft as tg
from support import distributed
from support.command import error_of, listing, open_checks, run
from support.distributed import assert_same


def training_state():
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(4, 3)).sum().backward(), optimizer.step()
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "list": [torch.ones(2), 3, {"a": None}],
        "args": argparse.Namespace(rate=0.5),
        "history": [[1, 2], (3,)],
    }


def test_every_kind_of_tensor():
    values = torch.arange(12.0).reshape(3, 4)
    dtypes = ["float64", "bfloat16", "int64", "uint16", "bool", "complex64", "float8_e4m3fn"]
    tensors = {name: values.to(getattr(torch, name)) for name in dtypes}
    tensors |= {"scalar": values[1, 1], "empty": values[:0], "view": values.T, "é.x": values}
    torch.save(tensors | {"sparse": values.to_sparse()}, "m.pt")
    run("convert", "m.pt", "d", "--to", "dcp")
    tensors["sparse"] = values
    assert_same(distributed.load("d"), tensors)
    blank = {name: torch.empty_like(tensor) for name, tensor in tensors.items()}
    assert_same(distributed.load_into(blank, "d"), tensors)
    run("diff", "m.pt", "d")


@pytest.mark.parametrize("source", ["m.pt", "theirs", "compressed"])
def test_nesting_and_other_values_are_as_torch_saves_them(source):
    state = training_state()
    torch.save(state, "m.pt")
    distributed.save(state, "theirs"), distributed.save(state, "compressed", zstd=True)
    assert "left out" not in run("convert", source, "ours", "--to", "dcp").stderr
    assert distributed.metadata("ours").planner_data == distributed.metadata("theirs").planner_data
    assert_same(distributed.load("ours"), distributed.load("theirs"))


def test_edits_reach_the_other_values():
    distributed.save(training_state(), "d")
    tg.open("d").move("model", "net").drop_optimizer().save("less", to="dcp")
    whole = distributed.load("d")
    whole["net"] = whole.pop("model")
    del whole["optimizer"]
    assert_same(distributed.load("less"), whole)


def test_a_rename_that_the_optimizer_would_miss_stops():
    state = {"state": {"w": {"exp_avg": torch.ones(2)}}, "param_groups": [{"params": ["w"]}]}
    distributed.save({"model": {"w": torch.ones(2)}, "optim": state}, "d")
    for name in "model.v", "model.inner.w":
        found = open_checks("convert", "d", "o", "--to", "dcp", "--move", "model.w", name)
        assert found == {"optimizer": [name]}
    assert "optimizer" in open_checks(
        "convert", "d", "o", "--to=dcp", "--split", "*.w", 0, "*.{a,b}"
    )
    run("convert", "d", "o", "--to", "dcp", "--move", "model", "net")
    assert listing("o")["optim.state.w.exp_avg"]["variable"] == "net.w"


@pytest.mark.parametrize("shape", [(4097, 4096), (1, 2**24 + 5)])
def test_large_tensors_are_cut_into_chunks(shape):
    tensor = torch.arange(shape[0] * shape[1], dtype=torch.int32).reshape(shape)
    save_file({"w": tensor}, "m.safetensors")
    run("convert", "m.safetensors", "d", "--to", "dcp", "--no-sync")
    sizes = [torch.Size(size).numel() * 4 for _, _, size in distributed.chunks("d")]
    assert sizes == [64 << 20, tensor.nbytes - (64 << 20)]
    assert torch.equal(distributed.load_into({"w": torch.empty_like(tensor)}, "d")["w"], tensor)


def test_a_replaced_folder_keeps_no_stale_files():
    tensors = {name: torch.randn(100) for name in "abc"}
    save_file(tensors, "m.safetensors")
    run("convert", "m.safetensors", "d", "--to", "dcp", "--shard-size", "500")
    assert len(os.listdir("d")) == 4
    Path("d/__7.metadata").touch(), Path("d/notes.txt").touch()
    assert "--force" in error_of("convert", "m.safetensors", "d", "--to", "dcp")
    run("convert", "m.safetensors", "d", "--to", "dcp", "--force")
    assert sorted(os.listdir("d")) == [".metadata", "__0_0.distcp", "notes.txt"]
    assert_same(distributed.load("d"), tensors)


def test_convert_still_consolidates_unless_asked():
    distributed.save({"w": torch.ones(2)}, "d")
    run("convert", "d", "out/")
    assert load_file("out/model.safetensors").keys() == {"w"}
    assert "config" in open_checks("convert", "d", "out", "--to", "dcp")


def test_tied_names_of_a_model_folder_are_stored():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 9}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, tie_word_embeddings=True, **sizes))
    model.save_pretrained("folder")
    assert "config.json" in run("convert", "folder", "d", "--to", "dcp").stderr
    assert_same(distributed.load("d"), model.state_dict())


def test_facts_are_recorded():
    save_file({"w": torch.ones(2), "w/Adam": torch.ones(2)}, "m.safetensors")
    run("convert", "m.safetensors", "d", "--to", "dcp", "--sub", "w/Adam", "w/x/Adam")
    assert listing("d")["w/x/Adam"]["variable"] == "w"
    assert distributed.load("d").keys() == {"w", "w/x/Adam"}
