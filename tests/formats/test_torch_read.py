"""Real torch writes, and we read."""

import argparse
import collections
import pickle
import struct
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from support.command import error_of, listing, run, run_json
from support.torch_files import (
    DTYPES,
    describe,
    described,
    listed,
    network,
    quantized_tensors,
    sample_of,
    sparse_tensors,
    tied_network,
    views,
)

LEGACY = {"_use_new_zipfile_serialization": False}


def rezip(source, output, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(output, "w", compression) as new:
        for name in reversed(old.namelist()):
            if (data := change(name, old.read(name))) is not None:
                new.writestr(name, data)


def test_every_dtype():
    tensors = {str(dtype): sample_of(dtype) for dtype in DTYPES}
    torch.save(tensors, "m.pt")
    assert listed("m.pt") == described(tensors)


@pytest.mark.parametrize("options", [{}, LEGACY], ids=["zip", "legacy"])
@pytest.mark.parametrize("memory", ["64MiB", "16KiB"])
def test_views(options, memory):
    tensors = views()
    torch.save(tensors, "m", **options)
    assert listed("m", "--max-memory", memory) == described(tensors)


@pytest.mark.parametrize("options", [{}, LEGACY], ids=["zip", "legacy"])
@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_protocols_with_nesting_and_arrays(protocol, options):
    tree = {
        "model": network().state_dict(),
        "list": [torch.ones(2), (None, torch.zeros(1)), {-1: torch.ones(3), 7: "x"}],
        "arrays": {
            "c": np.arange(6.0).reshape(2, 3),
            "fortran": np.arange(24, dtype=np.int16).reshape(2, 3, 4).T,
            "permuted": np.arange(24, dtype=np.float32).reshape(2, 3, 4).transpose(1, 0, 2),
            "big_endian": np.arange(3, dtype=">u4"),
            "empty": np.zeros((0, 2)),
        },
        "others": [2**80, -(2**63), 1.5, b"\xff", {1}, frozenset("é"), np.float32(1), "层"],
    }
    torch.save(tree, "m.pt", pickle_protocol=protocol, **options)
    assert listed("m.pt") == described(tree)


def test_protocol_0():
    """torch cannot save storages in it, but its opcodes are legal in any file."""
    tree = {"é\n层": np.arange(3), "n": [-(10**30), 0.5, True, ("a",)]}
    with zipfile.ZipFile("m.pt", "w") as archive:
        archive.writestr("m/data.pkl", pickle.dumps(tree, 0))
    assert listed("m.pt") == described(tree)
    run("convert", "m.pt", "out.pt")
    assert torch.load("out.pt", weights_only=False)["n"] == tree["n"]


def test_python_2_stream():
    def string(text):
        return b"U" + bytes([len(text)]) + text

    storage = b"(" + string(b"storage") + b"ctorch\nFloatStorage\n" + string(b"7")
    storage += string(b"cuda:1") + b"\x8a\x01\x06NtQ"
    tensor = b"ctorch._utils\n_rebuild_tensor\n(" + storage + b"K\x00K\x02K\x03\x86K\x01K\x02\x86tR"
    tree = b"\x80\x02ccollections\nOrderedDict\n]](" + string(b"w") + tensor + b"ea\x85R."
    head = [torch.serialization.MAGIC_NUMBER, torch.serialization.PROTOCOL_VERSION, {}]
    Path("old.pth").write_bytes(
        b"".join(pickle.dumps(value, 2) for value in head)
        + tree
        + pickle.dumps(["7"], 2)
        + struct.pack("<q6f", 6, *range(6))
    )
    expected = described(torch.load("old.pth", map_location="cpu", weights_only=False))
    assert listed("old.pth") == expected
    assert "cuda:1" in run("convert", "old.pth", "new.pt").stderr
    assert described(torch.load("new.pt", weights_only=True)) == expected


@pytest.mark.parametrize("memory", ["64MiB", "16KiB"])
def test_rezipped_with_deflate_and_macos_litter(memory):
    tensors = views()
    torch.save(tensors, "m.pt")
    rezip("m.pt", "again.zip", compression=zipfile.ZIP_DEFLATED)
    with zipfile.ZipFile("again.zip", "a") as archive:
        archive.writestr("__MACOSX/m/._data.pkl", b"litter")
        archive.writestr("m/data/", b"")
        archive.comment = b"zipped again"
    assert listed("again.zip", "--max-memory", memory) == described(tensors)


def test_zip64(monkeypatch):
    tensors = network().state_dict()
    torch.save(tensors, "m.pt")
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 8)
    rezip("m.pt", "wide.pt")
    assert listed("wide.pt") == described(tensors)


def test_big_endian():
    tensors = {"w": torch.randn(3, 4).T, "z": torch.randn(2, dtype=torch.complex64)}
    torch.save(tensors, "m.pt")

    def swap(name, data):
        if name.endswith("/byteorder"):
            return b"big"
        return np.frombuffer(data, "u4").byteswap().tobytes() if "/data/" in name else data

    rezip("m.pt", "big.pt", swap)
    assert described(torch.load("big.pt")) == listed("big.pt") == described(tensors)


@pytest.mark.parametrize("make", [sparse_tensors, quantized_tensors])
def test_sparse_and_quantized(make):
    tensors = make()
    torch.save(tensors, "m.pt")
    assert listed("m.pt") == described(tensors)


@pytest.mark.parametrize("options", [{}, LEGACY], ids=["zip", "legacy"])
@pytest.mark.filterwarnings("ignore:Couldn't retrieve source code")
def test_whole_module_of_a_class_that_is_gone(options, monkeypatch):
    lost = types.ModuleType("lost")
    lost.Net = type("Net", (nn.Module,), {"__module__": "lost"})
    monkeypatch.setitem(sys.modules, "lost", lost)
    model = lost.Net()
    model.inner = model.again = network()
    model.register_buffer("cache", torch.ones(2), persistent=False)
    model.register_parameter("absent", None)
    model.plain = torch.ones(3)
    model.inner.__dict__["owner"] = model
    torch.save({"model": model, "epoch": 3}, "m.pt", **options)
    monkeypatch.delitem(sys.modules, "lost")

    expected = described({"model": model.state_dict()})
    assert list(listed("m.pt").items()) == list(expected.items())
    assert "written as state dicts" in run("convert", "m.pt", "out.pt").stderr
    assert described(torch.load("out.pt", weights_only=True)) == expected


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript():
    model = network()
    torch.jit.script(model).save("m.pt")
    assert list(listed("m.pt").items()) == list(described(model.state_dict()).items())
    assert "TorchScript" in run("convert", "m.pt", "out.pt").stderr
    network(1).load_state_dict(torch.load("out.pt", weights_only=True), strict=True)


class CreatesFile:
    def __reduce__(self):
        return open, ("created", "w")


def test_nothing_in_a_pickle_is_run():
    torch.save({"w": torch.ones(2), "trap": CreatesFile()}, "m.pt")
    assert listed("m.pt") == {"w": describe(torch.ones(2))}
    run("convert", "m.pt", "copy.pt")
    run("convert", "m.pt", "safe.pt", "--weights-only")
    assert list(torch.load("safe.pt", weights_only=True)) == ["w"]
    assert not Path("created").exists()
    # The trap is real.
    torch.load("m.pt", weights_only=False)["trap"].close()
    assert Path("created").exists()


def test_tensors_inside_unknown_objects_are_listed():
    tree = {"args": argparse.Namespace(mean=torch.ones(2)), "q": collections.deque([torch.ones(1)])}
    torch.save(tree, "m.pt")
    assert list(listing("m.pt")) == ["args.mean", "q.0"]


def test_two_paths_with_one_name_lose_nothing():
    torch.save({"a.b": torch.ones(1), "a": {"b": torch.zeros(2)}}, "m.pt")
    assert list(listing("m.pt")) == ["a.b", "a.b#2"]
    run("convert", "m.pt", "out.pt")
    loaded = torch.load("out.pt")
    assert (loaded["a.b"].tolist(), loaded["a"]["b"].tolist()) == ([1], [0, 0])


def test_tied_weights_count_once():
    torch.save(tied_network().state_dict(), "m.pt")
    tensors = listing("m.pt")
    assert [t["tie"] for t in tensors.values()] == ["embed.weight", "embed.weight", None]
    assert run_json("ls", "m.pt")["parameters"] == run_json("tree", "m.pt")["parameters"] == 20
    assert "tied to embed.weight" in run("ls", "m.pt").stdout


def test_a_flipped_bit_is_caught_even_outside_the_view_that_is_written():
    base = torch.full((1000,), 7.0)
    torch.save({"view": base[:10]}, "m.pt")
    data = bytearray(Path("m.pt").read_bytes())
    data[data.rindex(struct.pack("<f", 7))] ^= 1
    Path("m.pt").write_bytes(data)
    message = error_of("convert", "m.pt", "out.safetensors")
    assert all(part in message for part in ["m.pt", "'view'", "checksum"])
    assert not Path("out.safetensors").exists()


def test_a_missing_storage_names_its_tensor():
    torch.save({"a": torch.ones(2), "b": torch.ones(3)}, "m.pt")
    rezip("m.pt", "less.pt", lambda name, data: None if name.endswith("data/1") else data)
    assert "tensor 'b': its storage '1' is missing" in error_of("ls", "less.pt")


@pytest.mark.parametrize("options", [{}, LEGACY], ids=["zip", "legacy"])
def test_truncation_is_always_an_error(options):
    torch.save(network().state_dict(), "m.pt", **options)
    data = Path("m.pt").read_bytes()
    for size in [*range(0, len(data), 53), len(data) - 1]:
        Path("short.pt").write_bytes(data[:size])
        assert "short.pt" in error_of("ls", "short.pt")


def test_shared_references_cannot_explode():
    tree = [torch.ones(1)]
    barren = [1]
    for _ in range(60):
        tree, barren = [tree, tree], [barren, barren]
    torch.save({"w": torch.ones(1), "barren": barren}, "fine.pt")
    run("convert", "fine.pt", "out.pt")
    assert list(listing("out.pt")) == ["w"]
    torch.save(tree, "bomb.pt")
    assert "too many names" in error_of("ls", "bomb.pt")


def test_a_traced_graph_module():
    model = torch.fx.symbolic_trace(network())
    torch.save(model, "m.pt")
    assert listed("m.pt") == described(model.state_dict())


def test_tensors_without_a_name_are_counted():
    model = network()
    torch.save(model, "m.pt")
    assert run("ls", "m.pt").stderr == ""
    model.mean = torch.ones(3)
    model.heads = [nn.Linear(1, 1)]
    torch.save(model, "m.pt")
    assert "not listed: 3 tensors (20 B)" in run("convert", "m.pt", "m.safetensors").stderr
