import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import tensorgraft as tg
from support import tf_judge
from support.command import PROGRAM, ROOT

OLD, NEW = ROOT / "examples/recsys/old", ROOT / "examples/recsys/new"


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_is_warm(printed):
    assert "20 of 27 tensors" in printed
    old, warm = tf_judge.load(f"{OLD}/model.ckpt-200"), tf_judge.load("warm/m")
    assert warm["tower/layer_1/kernel"].tolist() == old["dnn/layer_1/kernel"].tolist()


def test_python():
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    example = ROOT / "examples/python/warm_start.py"
    assert_is_warm(output_of(sys.executable, example, OLD, NEW, "warm/m", env=environment))


def test_cpp_against_the_installed_library(tmp_path, server):
    output_of("cmake", "--install", Path(PROGRAM).parent, "--prefix", tmp_path / "prefix")
    output_of(
        "cmake",
        ROOT / "examples/cpp",
        "-B",
        "build",
        f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix",
        "-GNinja",
    )
    output_of("cmake", "--build", "build")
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


def test_a_source_build_names_the_package_that_it_lacks():
    command = ["cmake", ROOT, "-B", "build", "-GNinja", "-DCMAKE_FIND_ROOT_PATH=/nowhere"]
    command += ["-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0
    assert "apt-get install" in done.stderr
    assert "libsnappy-dev" in done.stderr
