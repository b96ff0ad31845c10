"""Pickles of arrays that torch.save did not write."""

import argparse
import gzip
import os
import pickle
import struct
import subprocess
import sys
from pathlib import Path

import joblib
import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import tensorgraft as tg
from support import archive_samples
from support.archive_samples import torch_bytes, written
from support.arrays import assert_reads_as, assert_same, counting, noise
from support.command import error_of, listing, open_checks, run, run_json

each_protocol = pytest.mark.parametrize("protocol", range(6))
ARRAYS = {
    "small": counting(2, 3),
    "large": noise("float32", (300, 200)),
    "fortran": np.asfortranarray(noise("int16", (30, 20))),
    "permuted": noise("uint8", (9, 8, 7)).transpose(1, 2, 0),
    "bfloat16": noise(ml_dtypes.bfloat16, (200,)),
    "empty": counting(0, 3),
    "scalar": np.array(True),
    "k" * 300: counting(1),
}


class PaddleTensor:
    """Is pickled as Paddle pickles a tensor outside a flat state dict."""

    def __init__(self, *name_and_array):
        self.parts = name_and_array

    def __reduce__(self):
        return tuple, (self.parts,)


def below(node, arrays):
    return {f"{node}.{name}": array for name, array in arrays.items()}


def dumped(value, protocol=4, path="m.pkl"):
    return written(path, pickle.dumps(value, protocol))


def dtypes_of(path):
    return {name: tensor["dtype"] for name, tensor in listing(path).items()}


@each_protocol
def test_arrays(protocol):
    others = {"author": "é" * 300, "words": np.array(["a", "b"]), "loss": np.float32(1)}
    dumped({"model": ARRAYS, "swapped": counting(99).astype(">f4"), **others}, protocol)
    assert_reads_as("m.pkl", below("model", ARRAYS) | {"swapped": counting(99)})
    assert dtypes_of("m.pkl")["model.bfloat16"] == "bfloat16"
    assert run_json("ls", "m.pkl")["format"] == "pickle"
    notes = run("convert", "m.pkl", "out.safetensors").stderr
    assert all(f"'{name}'" in notes for name in others)


@pytest.mark.parametrize("protocol", [0, 2])
def test_python_2(protocol):
    """Its str stands for both text and bytes."""
    array = noise("float32", (40_000,))
    raw = array.tobytes()
    data = (
        b"T" + struct.pack("<i", len(raw)) + raw if protocol else b"S%s\n" % repr(raw)[1:].encode()
    )
    content = (
        b"(dp1\nS'w'\ncnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR"
        b"(I1\n(L40000L\ntcnumpy\ndtype\n(S'f4'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntbI00\n"
    )
    content += data + b"tbs."
    assert_reads_as(written("m.pkl", content), pickle.loads(content, encoding="latin1"))


def test_objects_lists_and_several_dumps():
    shared = counting(2)
    dumped(argparse.Namespace(layers=[(shared, None), {3: shared}]))
    assert_reads_as("m.pkl", {"layers.0.0": shared, "layers.1.3": shared})
    assert_reads_as(dumped(shared), {"tensor": shared})
    written("m.pkl", pickle.dumps(shared) + pickle.dumps({"b": counting(3)}, 0) + b"junk")
    assert_reads_as("m.pkl", {"0": shared, "1.b": counting(3)})
    assert "4 bytes after the pickle" in run("ls", "m.pkl").stderr


def test_nothing_is_run():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    assert list(listing(dumped({"trap": Trap(), "w": counting(2)}))) == ["w"]
    assert not Path("sprung").exists()


@each_protocol
def test_torch_tensors(protocol):
    model = torch.nn.Sequential(torch.nn.Linear(40, 30))
    view = torch.arange(12).reshape(3, 4)[1:].T
    dumped({"model": model, "view": view}, protocol)
    arrays = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    assert_reads_as("m.pkl", below("model", arrays) | {"view": view.numpy()})


def test_jax_arrays():
    script = """if True:
        import pickle, jax.numpy as jnp
        params = {"mlp/~/linear": {"w": jnp.arange(1.0, 201), "b": jnp.ones(2, jnp.bfloat16)}}
        pickle.dump(params, open("m.pkl", "wb"))"""
    subprocess.run([Path(sys.prefix, "jax/bin/python"), "-c", script], check=True)
    arrays = {"w": counting(200), "b": np.ones(2, ml_dtypes.bfloat16)}
    assert_reads_as("m.pkl", below("mlp/~/linear", arrays))


@pytest.mark.parametrize("compress", [0, ("zlib", 3), ("gzip", 3)])
def test_joblib(compress):
    skipped = [np.array(["a", "bc"]), np.zeros(3, "i4,f8"), np.zeros(2, "M8[s]")]
    ragged = np.array([counting(100), counting(2)], object)
    joblib.dump({"skipped": skipped, "ragged": ragged, **ARRAYS}, "m.joblib", compress=compress)
    assert_reads_as("m.joblib", ARRAYS | below("ragged", dict(enumerate(ragged))))


def test_numpy_files_of_objects():
    layers = {"conv": [counting(100), counting(2)], "name": "vgg"}
    np.save("m.npy", layers)
    assert_reads_as("m.npy", below("conv", dict(enumerate(layers["conv"]))))
    a, b = counting(100), counting(3)
    np.savez_compressed("m.npz", p={"a": a, "tied": a}, q={"b": b, "tied": b}, r=b, s=["a", None])
    run("convert", "m.npz", "out.npz", "--ties", "copy")
    assert_same(np.load("out.npz"), {"p.a": a, "p.tied": a, "q.b": b, "q.tied": b, "r": b})


def test_paddle():
    path = archive_samples.paddle()
    bias = np.array([1, -2], ml_dtypes.bfloat16)
    assert_reads_as(path, {"fc.weight": counting(3, 2), "fc.bias": bias})
    assert dtypes_of(path)["fc.bias"] == "bfloat16"

    nested = PaddleTensor("linear_0.b_0", bias.view(np.uint16))
    assert dtypes_of(dumped({"model": {"b": nested}})) == {"model.b": "bfloat16"}
    assert dtypes_of(dumped({"b": bias.view(np.uint16)})) == {"b": "uint16"}


def test_a_square_matrix_never_passes_unturned_between_paddle_and_torch():
    arrays = {"fc.weight": counting(3, 3), "fc.bias": counting(3), "table.weight": counting(3, 3)}
    own_names = {"fc.weight": "linear_0.w_0", "table.weight": "embedding_0.w_0"}
    dumped(arrays | {"StructuredToParameterName@@": own_names}, path="m.pdparams")
    written("m.pt", torch_bytes(arrays))
    for source, target in ("m.pdparams", "m.pt"), ("m.pt", "m.pdparams"):
        assert open_checks("graft", source, "--into", target) == {"layout": ["fc.weight"]}
    dumped({key: PaddleTensor(own_names.get(key, "b"), array) for key, array in arrays.items()})
    assert open_checks("graft", "m.pkl", "--into", "m.pt") == {"layout": ["fc.weight"]}
    run("graft", "m.pdparams", "--into", "m.pdparams")
    run("graft", "m.pdparams", "--into", "m.pt", "--transpose", "fc.weight", "-o", "o.safetensors")
    assert_same(load_file("o.safetensors"), arrays | {"fc.weight": counting(3, 3).T})


def test_auto_transposes_the_linear_layers_of_paddle_and_no_embedding():
    arrays = {
        "tok.weight": counting(3, 3),
        "fc.weight": counting(3, 3),
        "out.weight": counting(3, 5),
    }
    own_names = {"tok.weight": "embedding_0.w_0"}
    dumped(arrays | {"StructuredToParameterName@@": own_names}, path="m.pdparams")
    expected = arrays | {name: arrays[name].T.copy() for name in ("fc.weight", "out.weight")}
    written("m.pt", torch_bytes({name: 0 * array for name, array in expected.items()}))
    run("graft", "m.pdparams", "--into", "m.pt", "--auto", "-o", "o.safetensors")
    assert_same(load_file("o.safetensors"), expected)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_listing_does_not_read_the_arrays(protocol):
    """This one is larger than any string that may be in memory."""
    size = 3 << 30
    content = pickle.dumps({"w": np.full(777, 7, np.uint8)}, protocol)
    head, tail = content.split(b"\7" * 777)
    length = "<Q" if protocol == 5 else "<I"
    head = head[: -struct.calcsize(length)] + struct.pack(length, size)
    short, long = b"M" + struct.pack("<H", 777), b"\x8a\x08" + struct.pack("<Q", size)
    with open("m.pkl", "wb") as file:
        file.write(head.replace(short, long))
        file.seek(size, os.SEEK_CUR)
        file.write(tail.replace(short, long))
    assert tg.open("m.pkl")["w"].shape == (size,)
    assert tg.open("m.pkl")["w"][:2].tolist() == [0, 0]


def test_a_private_pickle_gives_a_private_output():
    os.chmod(dumped({"w": counting(2)}), 0o600)
    run("convert", "m.pkl", "out.safetensors", umask=0o022)
    assert os.stat("out.safetensors").st_mode & 0o077 == 0


def test_a_folder_prefers_any_other_checkpoint():
    os.mkdir("run")
    dumped({"mean": counting(2)}, path="run/statistics.pkl")
    assert list(listing("run")) == ["mean"]
    os.mkdir("run/checkpoint-3")
    written("run/checkpoint-3/m.pt", torch_bytes({"w": counting(2)}))
    assert list(listing("run")) == ["w"]


def test_bad_pickles():
    content = pickle.dumps({"w": np.full(999, 200, np.uint8)}, 2)
    assert "truncated" in error_of("ls", written("m.pkl", content[:999]))
    written("m.pkl", content.replace(b"\xc3\x88", b"aa", 1))
    assert "do not fit its shape" in error_of("stats", "m.pkl")
    written("m.pkl", content.replace(b"\xc3\x88", b"\xc4\x88", 1))
    assert "bad character" in error_of("stats", "m.pkl")
    written("m.pkl", pickle.dumps(counting(2), 5, buffer_callback=lambda _: False))
    assert "buffer_callback" in error_of("ls", "m.pkl")
    assert "no array of numbers, only 'a'" in error_of("ls", dumped({"a": 1}))
    written("m.gz", gzip.compress(b"\x80\x02" + b"]" * (4 << 20)))
    assert "inflates to far more" in error_of("ls", "m.gz")
