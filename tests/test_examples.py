import ctypes
import os
import runpy
import subprocess
import sys

import numpy as np
import tensorflow as tf

import tensorgraft as tg
from support import tf_judge
from support.command import ROOT, output_of
from support.cpp_projects import build_project

OLD, NEW = ROOT / "examples/recsys/old", ROOT / "examples/recsys/new"


def assert_is_warm(printed):
    assert "20 of 27 tensors" in printed
    old, warm = tf_judge.load(f"{OLD}/model.ckpt-200"), tf_judge.load("warm/m")
    assert warm["tower/layer_1/kernel"].tolist() == old["dnn/layer_1/kernel"].tolist()


def test_python():
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    example = ROOT / "examples/python/warm_start.py"
    assert_is_warm(output_of(sys.executable, example, OLD, NEW, "warm/m", env=environment))


def test_predict_computes_what_tensorflow_does():
    scores = runpy.run_path(ROOT / "examples/recsys/predict.py")["scores"]
    weights = tf_judge.load(f"{OLD}/model.ckpt-200")
    hidden = tf.gather(weights["input_layer/user_embedding/embedding_weights"], [3, 98])
    for layer in ("dnn/layer_0", "dnn/layer_1"):
        hidden = tf.nn.relu(hidden @ weights[f"{layer}/kernel"] + weights[f"{layer}/bias"])
    wanted = (hidden @ weights["head/kernel"])[:, 0]
    np.testing.assert_allclose(scores(OLD, [3, 98]), wanted, rtol=1e-5)


def test_cpp_against_the_installed_library(server):
    build_project(ROOT / "examples/cpp")
    printed = output_of("build/warm_start", OLD, NEW, "warm/m")
    assert_is_warm(printed)
    first = tf_judge.load(f"{OLD}/model.ckpt-200")["head/kernel"][0, 0]
    assert "head/kernel (DT_FLOAT) [8,1]\n" in printed
    assert f"27 tensors; head/kernel is float32 and starts with {first:g}\n" in printed

    rows = np.float32([[1, 2], [3, 4], [5, 8]])
    tg.embeddings.export({"emb.weight": rows}, server.url, version="a")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(["build/serve", server.url, "emb.weight"], **pipes) as serving:

        def answer(ids):
            print(*ids, file=serving.stdin)
            return serving.stdout.readline()

        assert answer([0, 2, 9]) == "a 3 5\n"
        rows[0] = 7
        tg.embeddings.export({"emb.weight": rows}, server.url, version="b", delta=True)
        tg.embeddings.prune(server.url, keep=1)
        assert answer([0, 2]) == "b 6 7.5\n"
    assert serving.returncode == 0

    # This process has TensorFlow's zlib and snappy, and Python's OpenSSL.
    plugin = ctypes.CDLL("build/libplugin.so")
    row = (ctypes.c_float * 2)()

    def lookup(table, key):
        size = ctypes.c_size_t(len(row))
        return plugin.lookup_row(server.url.encode(), table, ctypes.c_int64(key), row, size)

    assert (lookup(b"emb.weight", 2), list(row)) == (1, [5, 8])
    assert (lookup(b"emb.weight", 9), lookup(b"other", 2)) == (0, -1)
    assert not any(hasattr(plugin, name) for name in ("inflate", "SSL_new", "ZSTD_compress"))


def test_a_source_build_names_the_package_that_it_lacks():
    command = ["cmake", ROOT, "-B", "build", "-GNinja", "-DCMAKE_FIND_ROOT_PATH=/nowhere"]
    command += ["-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0
    assert "apt-get install" in done.stderr
    assert "libsnappy-dev" in done.stderr
