import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from support.command import error_of, run
from support.torch_files import describe, described, listed


def arrays():
    values = np.random.default_rng(0).normal(size=(3, 4, 5)) * 50
    codes = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
    return {
        **{f"little/{code}": abs(values).astype(code) for code in codes},
        **{f"big/{code}": abs(values).astype(f">{code}") for code in codes},
        "fortran": np.asfortranarray(values),
        "large": np.arange(300_000.0).reshape(500, 600).T,
        "scalar": np.array(1.5),
        "empty": np.zeros((2, 0)),
        "层.npy": np.ones(1),
    }


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("memory", ["64MiB", "64KiB"])
def test_reading_npz(save, memory):
    save("m.npz", **arrays())
    assert listed("m.npz", "--max-memory", memory) == described(arrays())


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_reading_npy(version):
    array = arrays()["fortran"]
    with open("kernel.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    assert listed("kernel.npy") == {"kernel": describe(array)}
    Path("kernel.npy").write_bytes(Path("kernel.npy").read_bytes()[:-1])
    assert "truncated" in error_of("ls", "kernel.npy")


def test_writing_npz():
    np.savez_compressed("in.npz", **arrays())
    run("convert", "in.npz", "out.npz")
    assert zipfile.ZipFile("out.npz").testzip() is None
    with np.load("out.npz") as loaded:
        assert list(described(dict(loaded)).items()) == list(described(arrays()).items())


def test_an_empty_archive():
    np.savez("in.npz")
    run("convert", "in.npz", "out.npz")
    with np.load("out.npz") as loaded:
        assert not loaded.files


def test_what_is_not_numeric_is_named_and_never_unpickled():
    np.savez("m.npz", w=np.ones(2), config=np.array({"a": 1}), labels=np.array(["x"]))
    done = run("ls", "m.npz")
    assert "1 tensor" in done.stdout
    assert "'config', 'labels'" in done.stderr
    np.save("o.npy", np.array({"a": 1}))
    assert "no array of numbers" in error_of("ls", "o.npy")


def test_a_dtype_that_npz_lacks_is_refused_with_the_flag_to_use():
    torch.save({"w": torch.ones(2).bfloat16()}, "m.pt")
    assert "bfloat16: 'w'. Use --cast w=float32" in error_of("convert", "m.pt", "m.npz")
    assert not Path("m.npz").exists()
    run("convert", "m.pt", "m.npz", "--cast", "w=float32")
    with np.load("m.npz") as loaded:
        assert loaded["w"].tolist() == [1, 1]
