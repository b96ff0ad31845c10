"""A file that will not open says why."""

import bz2
import gzip
import lzma
import os
import pickle
import tarfile
import zipfile
from pathlib import Path

import h5py
import pytest
import torch
from safetensors.numpy import save_file

from support import tf_judge
from support.arrays import counting
from support.command import error_of, run

ARRAYS = {"a": counting(100), "b": counting(200), "c": counting(300)}
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 548105171\n"
PAGE = "\n<!DOCTYPE html>\n<html><head><title>404 Not Found</title></head></html>"


@pytest.mark.parametrize(
    ("content", "causes"),
    [
        (POINTER.encode(), ["git-lfs pointer", "548,105,171 bytes", "git lfs pull"]),
        (PAGE.encode(), ["HTML page", "404 Not Found"]),
        (b'{"error": "Invalid username"}', ["JSON error", "Invalid username"]),
        (b"<?xml?><Error><Message>Access Denied</Message></Error>", ["XML error", "Access Denied"]),
        (b"", ["empty"]),
        (gzip.compress(b"x", mtime=0), ["gzip archive", "Unpack"]),
        (bz2.compress(b"x"), ["bzip2 archive", "Unpack"]),
        (lzma.compress(b"x"), ["xz archive", "Unpack"]),
        (b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:\x00", ["ONNX", "does not read"]),
        (pickle.dumps({"weights": [1.0, 2.0]}), ["pickle that torch.save did not write"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_what_is_there_instead(content, causes):
    Path("model.pt").write_bytes(content)
    message = error_of("ls", "model.pt")
    assert all(cause in message for cause in ["model.pt: ", *causes]), message


@pytest.mark.parametrize(
    "words",
    [
        "tree m",
        "show m a",
        "stats m",
        "diff m m",
        "convert m o",
        "graft m --into m",
        "report m -o o",
    ],
)
def test_every_command_diagnoses(words):
    Path("m").write_text(POINTER)
    assert "git-lfs pointer" in error_of(*words.split())
    assert "git-lfs pointer" in run("verify", "m", code=1).stdout


def test_archives_of_a_checkpoint():
    save_file(ARRAYS, "m.safetensors")
    with tarfile.open("m.tar", "w") as tar, zipfile.ZipFile("m.zip", "w") as archive:
        tar.add("m.safetensors")
        archive.write("m.safetensors")
    assert "tar archive. Unpack" in error_of("ls", "m.tar")
    assert "'m.safetensors'. Unpack" in error_of("ls", "m.zip")


def test_formats_that_are_not_read():
    os.makedirs("keras")
    with h5py.File("keras/weights", "w") as file:
        file["w"] = counting(3)
    assert "HDF5" in error_of("ls", "keras/weights")
    assert "HDF5" in error_of("ls", "keras")
    os.makedirs("step")
    Path("step/_CHECKPOINT_METADATA").write_text("{}")
    assert "Orbax" in error_of("ls", "step")


@pytest.mark.parametrize("file", ["m.index", "m.data-00000-of-00001"])
def test_a_pointer_in_place_of_a_tensorflow_file(file):
    tf_judge.save("m", ARRAYS)
    Path(file).write_text(POINTER)
    message = error_of("ls", "m")
    assert file in message
    assert "git-lfs pointer" in message


def test_shards_that_are_missing_or_pointers():
    save_file(ARRAYS, "m.safetensors")
    run("convert", "m.safetensors", "hf", "--shard-size", "1200")
    shard = sorted(Path("hf").glob("*.safetensors"))[-1]
    shard.write_text(POINTER)
    assert all(text in error_of("ls", "hf") for text in [shard.name, "git-lfs", "1 tensor, 'c'"])
    shard.unlink()
    assert all(text in error_of("ls", "hf") for text in [shard.name, "missing", "1 tensor, 'c'"])


@pytest.mark.parametrize("file", ["m.safetensors", "m.data-00000-of-00001"])
def test_a_short_download(file):
    save_file(ARRAYS, "m.safetensors")
    tf_judge.save("m", ARRAYS)
    os.truncate(file, os.path.getsize(file) - 1234)
    message = error_of("ls", file)
    assert all(
        text in message
        for text in ["truncated", "1,234 bytes", "2 tensors, 'b'", "'c'", "--salvage"]
    ), message


def test_a_short_torch_download():
    torch.save({name: torch.from_numpy(array) for name, array in ARRAYS.items()}, "m.pt")
    os.truncate("m.pt", Path("m.pt").read_bytes().index(ARRAYS["c"].tobytes()) + 200)
    message = error_of("ls", "m.pt")
    assert all(text in message for text in ["truncated", "lacks at least", "1 tensor, 'c'"]), (
        message
    )


def test_an_index_and_data_from_different_steps():
    tf_judge.save("m", ARRAYS)
    tf_judge.save("later", {name: array + 1 for name, array in ARRAYS.items()})
    os.replace("later.index", "m.index")
    assert "not from the same save" in error_of("stats", "m")
    assert "from different steps" in run("verify", "m", code=1).stdout
