"""More files than a process may have open."""

import resource
from pathlib import Path

import numpy as np
import tensorflow as tf
from safetensors.numpy import load_file, save_file

from support.command import run


def run_limited(*words):
    return run(*words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))


def test_5000_shards():
    arrays = {f"w{i}": np.full(4, i, np.float32) for i in range(5000)}
    save_file(arrays, "whole.safetensors")
    sharded = ["--shard-size", "16", "--no-sync"]
    run_limited("convert", "whole.safetensors", "folder/", *sharded)
    run_limited("convert", "folder", "tf/model", "--to", "tf", *sharded)
    run_limited("convert", "tf", "linked/model", "--link", "--no-sync")
    for pattern in ["folder/*.safetensors", "tf/*.data-*", "linked/*.data-*"]:
        assert len(list(Path().glob(pattern))) == 5000
    run_limited("diff", "folder", "linked")
    reader = tf.train.load_checkpoint("linked")
    assert all(reader.get_tensor(f"w{i}")[0] == i for i in range(0, 5000, 499))
    run_limited("convert", "linked", "again.safetensors")
    np.testing.assert_equal(load_file("again.safetensors"), arrays)


def test_an_average_of_500_inputs():
    names = [f"step{i}.safetensors" for i in range(500)]
    for i, name in enumerate(names):
        save_file({"w": np.full(40_000, i, np.float32)}, name)
    run_limited("average", *names, "-o", "mean.safetensors")
    assert set(load_file("mean.safetensors")["w"]) == {249.5}
