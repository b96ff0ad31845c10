"""The archives of torch.export."""

import os
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import tensorgraft as tg
from support.archive_samples import ARRAYS, torch_bytes, write_zip
from support.arrays import assert_reads_as
from support.command import error_of, listing, run, run_json

DTYPES = [torch.uint8, torch.int16, torch.int64, torch.bool, torch.float16, torch.bfloat16]
DTYPES += [torch.float64, torch.complex64, torch.uint16, torch.uint64, torch.float8_e5m2]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(5, 3)
        self.head = torch.nn.Linear(3, 5)
        self.head.weight = self.embed.weight
        whole = torch.arange(12.0).reshape(3, 4)
        self.register_buffer("whole", whole)
        self.register_buffer("view", whole[1:].T)
        self.register_buffer("empty", torch.ones(0, 2))
        self.register_buffer("cache", torch.ones(5), persistent=False)
        for number, dtype in enumerate(DTYPES):
            self.register_buffer(f"typed{number}", torch.arange(3).to(dtype))

    def forward(self, ids):
        return self.head(self.embed(ids)) + self.cache


@pytest.fixture(scope="module")
def program():
    return torch.export.export(Model(), (torch.tensor([1]),))


def records_of(program):
    torch.export.save(program, "m.pt2")
    with zipfile.ZipFile("m.pt2") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_weights_buffers_and_constants(program):
    torch.export.save(program, "m.pt2")
    assert run_json("ls", "m.pt2")["format"] == "pt2"
    assert "embed.weight" in tg.open("m.pt2")["head.weight"].tied_to
    assert "exported graph" in run("convert", "m.pt2", "out.safetensors", "--ties", "copy").stderr
    found, expected = load_file("out.safetensors"), program.state_dict | program.constants
    assert sorted(found) == sorted(expected)
    for name, tensor in expected.items():
        assert (found[name].dtype, found[name].tolist()) == (tensor.dtype, tensor.tolist()), name


def test_several_models_lead_with_their_names(program):
    torch.export.pt2_archive._package.package_pt2(
        "m.pt2", exported_programs={"encoder": program, "decoder": program}
    )
    assert {"encoder.head.bias", "decoder.head.bias", "decoder.cache"} <= set(listing("m.pt2"))


def test_a_weight_that_is_pickled(program):
    records = records_of(program)
    config = "m/data/weights/model_weights_config.json"
    records[config] = (
        b'{"config": {"w": {"path_name": "weight_0", "use_pickle": true, "tensor_meta": {}}}}'
    )
    torch.save(torch.from_numpy(ARRAYS["w"]), "w.pt")
    records["m/data/weights/weight_0"] = Path("w.pt").read_bytes()
    assert_reads_as(write_zip("m.pt2", records), {"w": ARRAYS["w"]}, "w")


@pytest.mark.parametrize(
    "records",
    [
        {"m/archive_format": b"pt2", "m/data/weights/model.pt": torch_bytes(ARRAYS)},
        {"version": b"8.2", "serialized_state_dict.pt": torch_bytes(ARRAYS)},
    ],
    ids=["2.8", "2.7"],
)
def test_the_layouts_of_older_versions(records):
    assert_reads_as(write_zip("m.pt2", records), ARRAYS)


def test_damage(program):
    records = records_of(program)
    content = Path("m.pt2").read_bytes()
    Path("m.pt2").write_bytes(
        content.replace(program.state_dict["whole"].numpy().tobytes(), bytes(48))
    )
    assert "checksum mismatch" in error_of("convert", "m.pt2", "out.pt")
    os.truncate("m.pt2", len(content) // 2)
    assert "truncated" in error_of("ls", "m.pt2")
    del records["m/data/weights/weight_0"]
    assert "weight_0' is missing" in error_of("ls", write_zip("m.pt2", records))
    assert "lists no weights" in error_of("ls", write_zip("m.pt2", {"m/archive_format": b"pt2"}))
