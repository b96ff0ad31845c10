"""Folders of torch.distributed.checkpoint, written by two real ranks."""

import os
import shutil
from pathlib import Path

import pytest
import torch

from support import distributed
from support.command import error_of, listing, run
from support.process_group import run_ranks
from support.torch_files import described, listed

RANK = """
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

mesh = init_device_mesh("cpu", (2,))
whole = torch.load("whole.pt")
cuts = {"rows": Shard(0), "columns": Shard(1), "one_row": Shard(0), "same": Replicate()}
model = {name: distribute_tensor(whole["model"][name], mesh, [cut]) for name, cut in cuts.items()}
dcp.save(whole | {"model": whole["model"] | model}, checkpoint_id="step_9")
from torch.distributed.checkpoint.filesystem import SerializationFormat
writer = dcp.FileSystemWriter("safe", serialization_format=SerializationFormat.SAFETENSORS)
dcp.save(whole | {"model": whole["model"] | model}, storage_writer=writer)
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dcp")
    whole = {
        "model": {
            "rows": torch.randn(301, 64),
            "columns": torch.randn(70, 129).bfloat16(),
            "one_row": torch.arange(3).reshape(1, 3),
            "same": torch.randn(4),
            "scalar": torch.tensor(2.5),
        },
        "optim": {"state": {"rows": {"exp_avg": torch.randn(301, 64)}}},
        "epoch": 3,
    }
    torch.save(whole, folder / "whole.pt")
    run_ranks(RANK, 2, folder)
    return folder / "step_9", whole


@pytest.mark.parametrize("path", [".", ".metadata", "__1_0.distcp"])
@pytest.mark.parametrize("memory", ["64MiB", "16KiB"])
def test_chunks_are_joined(saved, path, memory):
    folder, whole = saved
    assert listed(folder / path, "--max-memory", memory) == described(whole)


def test_safetensors_chunks(saved):
    shutil.copytree(saved[0].parent / "safe", "d")
    assert listed("d") == described(saved[1])
    assert "no checksums" in run("verify", "d").stdout
    os.truncate("d/__1_0.distcp", os.path.getsize("d/__1_0.distcp") - 1)
    assert "truncated" in error_of("ls", "d")


def test_consolidation(saved):
    folder, whole = saved
    assert listing(folder)["optim.state.rows.exp_avg"]["role"] == "slot"
    assert "--root model" in run("ls", folder).stderr
    done = run("convert", folder, "out/", "--to", "safetensors", "--shard-size", "80KB")
    assert "'epoch'" in done.stderr
    assert Path("out/model.safetensors.index.json").exists()
    assert listed("out") == described(whole)
    run("convert", folder, "model.pt", "--root", "model")
    assert described(torch.load("model.pt")) == described(whole["model"])


def test_a_copy_keeps_the_chunks(saved):
    folder, whole = saved
    run("convert", folder, "copy", "--to", "dcp", "--max-memory", "16KiB")
    assert distributed.chunks("copy") == distributed.chunks(folder)
    distributed.assert_same(distributed.load("copy"), whole)


def test_damage(saved):
    shutil.copytree(saved[0], "d")
    data = Path("d/__1_0.distcp")
    original = data.read_bytes()
    middle = len(original) // 2
    data.write_bytes(original[:middle] + b"\xff\xff" + original[middle + 2 :])
    assert "checksum" in error_of("convert", "d", "out.safetensors", "--max-memory", "16KiB")
    data.write_bytes(original[:-9])
    assert "truncated" in error_of("ls", "d")
    data.unlink()
    assert "__1_0.distcp" in error_of("ls", "d")
    Path("d/.metadata").unlink()
    assert ".metadata" in error_of("ls", "d")
