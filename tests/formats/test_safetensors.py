"""The safetensors library writes what we read, and reads what we write."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from safetensors.numpy import load_file, save_file

from support import tf_judge
from support.arrays import assert_reads_as, assert_same, counting, noise
from support.command import error_of, listing, run
from support.disk import write_spec

DTYPES = [
    *("bool", "uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64"),
    *("float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"),
]


def contents(path):
    return dict(safetensors.deserialize(Path(path).read_bytes()))


def metadata_of(path):
    with safetensors.safe_open(path, "np") as file:
        return file.metadata()


def write_raw(path, header, data):
    text = header.encode() if isinstance(header, str) else json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


def test_every_dtype():
    raw = {name: noise("bool" if name == "bool" else "uint8", (3, 8)) for name in DTYPES}
    tensors = {name: torch.from_numpy(raw[name]).view(getattr(torch, name)) for name in DTYPES}
    safetensors.torch.save_file(tensors, "m.safetensors")
    assert all(name == tensor["dtype"] for name, tensor in listing("m.safetensors").items())
    widths = {name: f"u{tensor.element_size()}" for name, tensor in tensors.items()}
    assert_reads_as("m.safetensors", {name: raw[name].view(widths[name]) for name in DTYPES})
    run("convert", "m.safetensors", "out.safetensors")
    assert contents("out.safetensors") == contents("m.safetensors")


def test_packed_float4():
    packed = torch.from_numpy(noise("uint8", (2, 3))).view(torch.float4_e2m1fn_x2)
    safetensors.torch.save_file({"w": packed}, "m.safetensors")
    assert listing("m.safetensors")["w"]["shape"] == [2, 6]
    run("convert", "m.safetensors", "out.safetensors")
    assert contents("out.safetensors") == contents("m.safetensors")


def test_odd_names_shapes_and_metadata():
    arrays = {"": counting(), 'é "😀"\\\n': counting(0, 2), "a": counting(1), "a.b": counting(2)}
    metadata = {"note": 'two\n"lines" 😀', "": ""}
    save_file(arrays, "m.safetensors", metadata)
    run("convert", "m.safetensors", "out.safetensors")
    assert_same(load_file("out.safetensors"), arrays)
    assert metadata_of("out.safetensors") == metadata


def test_to_and_from_tensorflow():
    arrays = {"a/w": counting(5, 2), "b": noise("int64", (3,))}
    tf_judge.save("m", arrays | {"a/w": tf_judge.by_rows(arrays["a/w"], 2)})
    assert "written whole" in run("convert", "m", "m.safetensors").stderr
    assert_same(load_file("m.safetensors"), arrays)

    save_file(arrays, "noted.safetensors", {"licence": "MIT"})
    assert "licence" in run("convert", "noted.safetensors", "out/m", "--to", "tf").stderr
    assert_same(tf_judge.load("out/m"), arrays)


def tied_model(*names):
    model = torch.nn.ModuleDict({name: torch.nn.Linear(2, 3, bias=False) for name in names})
    model[names[1]].weight = model[names[0]].weight
    return model


@pytest.mark.parametrize(
    ("edits", "names"), [("--move embed z", ["z", "head"]), ("--move head a", ["embed", "a"])]
)
def test_ties_follow_a_rename(edits, names):
    saved, loaded = tied_model("embed", "head"), tied_model(*names)
    safetensors.torch.save_model(saved, "m.safetensors")
    run("convert", "m.safetensors", "out.safetensors", *edits.split())
    assert metadata_of("out.safetensors") == {f"{names[1]}.weight": f"{names[0]}.weight"}
    safetensors.torch.load_model(loaded, "out.safetensors")
    assert torch.equal(loaded[names[1]].weight, saved.embed.weight)


@pytest.mark.parametrize(
    ("flags", "names"),
    [("--drop embed.*", ["head.weight"]), ("--ties copy", ["embed.weight", "head.weight"])],
)
def test_a_tied_name_gets_the_values_when_it_needs_them(flags, names):
    saved = tied_model("embed", "head")
    safetensors.torch.save_model(saved, "m.safetensors")
    run("convert", "m.safetensors", "out.safetensors", *flags.split())
    weight = saved.embed.weight.detach().numpy()
    assert_same(load_file("out.safetensors"), dict.fromkeys(names, weight))


def test_what_it_cannot_hold_is_refused_by_name():
    tf_judge.save("m", {"w": counting(2), "vocab": noise(object, (2,))})
    assert "--drop vocab" in error_of("convert", "m", "out.safetensors")
    edits = ["--drop", "vocab", "--move", "w", "__metadata__"]
    assert "__metadata__" in error_of("convert", "m", "out.safetensors", *edits)
    assert not Path("out.safetensors").exists()


def test_a_header_past_the_limit_of_the_library_is_refused():
    save_file({str(index): counting(1) for index in range(13_000)}, "m.safetensors")
    edit = ["--rename-prefix", "", "x" * 8000]
    assert "--shard-size" in error_of("convert", "m.safetensors", "out.safetensors", *edit)
    assert not Path("out.safetensors").exists()


def entry(begin, end, shape, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def test_an_unpadded_header_and_misaligned_data():
    header = {"b": entry(1, 5, [], "F32"), "__metadata__": None, "a": entry(0, 1, [1]) | {"x": 1}}
    write_raw("m.safetensors", header, b"\7" + np.float32(1.5).tobytes())
    assert_reads_as("m.safetensors", load_file("m.safetensors"))


@pytest.mark.parametrize(
    "header",
    [
        {"a": entry(0, 2, [2]), "b": entry(3, 4, [1])},
        {"a": entry(0, 3, [3]), "b": entry(2, 4, [2])},
        {"a": entry(0, 3, [3])},
        {"a": entry(0, 5, [5])},
        {"a": entry(4, 0, [4])},
        {"a": entry(0, 4, [3])},
        {"a": entry(0, 4, [-4, -1])},
        {"a": entry(0, 4, [4, 1 << 32, 1 << 32])},
        {"a": entry(0, 4, [4], "U7")},
        {"a": entry(0, 4, [4]), "__metadata__": {"step": 1}},
        '{"a": {"dtype": "U8", ',
    ],
)
def test_refuses_what_the_library_refuses(header):
    write_raw("m.safetensors", header, bytes(4))
    with pytest.raises(safetensors.SafetensorError):
        contents("m.safetensors")
    assert "m.safetensors" in error_of("ls", "m.safetensors")


def test_a_spec_has_no_values_to_convert():
    write_spec("spec.json", {"w": [2]})
    assert "no values" in error_of("convert", "spec.json", "out.safetensors")
