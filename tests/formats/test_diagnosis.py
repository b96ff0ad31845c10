"""A file that will not open says why."""

import bz2
import lzma
import os
import pickle
from pathlib import Path

import h5py
import pytest
import tensorflow as tf
import torch
from safetensors.numpy import save_file

from support import tf_judge
from support.arrays import counting
from support.command import error_of, listing, run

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
        (bz2.compress(b"x"), ["bzip2 archive", "Unpack"]),
        (lzma.compress(b"x"), ["xz archive", "Unpack"]),
        (b"\x08\x04\x12\x07\x0a\x05\x0a\x03img\xa2\x1f\x00", ["Core ML", "does not read"]),
        (b"\x0a\x05LeNet\xa2\x06\x06\x0a\x04conv", ["Caffe", "does not read"]),
        (b"lmgg" + bytes(40), ["ggml", "GGUF"]),
        (b"tjgg\x03" + bytes(40), ["a ggml model"]),
        (pickle.dumps({"weights": [1.0, 2.0]}), ["pickle holds no array", "'weights'"]),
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


def test_formats_that_are_not_read():
    function = tf.function(lambda x: x * ARRAYS["a"]).get_concrete_function(tf.TensorSpec([100]))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    os.makedirs("lite")
    Path("lite/m").write_bytes(converter.convert())
    assert "TensorFlow Lite" in error_of("ls", "lite/m")
    assert "TensorFlow Lite" in error_of("ls", "lite")
    os.makedirs("m.mlpackage/Data/com.apple.CoreML")
    assert "Core ML" in error_of("ls", "m.mlpackage")


def test_a_folder_opens_as_its_checkpoint_and_not_as_what_lies_beside_that():
    Path("args.pkl").write_bytes(pickle.dumps({"mean": ARRAYS["a"]}))
    assert list(listing(".")) == ["mean"]
    with h5py.File("data.h5", "w") as file:
        file["w"] = counting(3)
    assert list(listing(".")) == ["w"]
    save_file(ARRAYS, "m.safetensors")
    assert sorted(listing(".")) == list(ARRAYS)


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
