import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from support import tf_judge
from support.arrays import counting
from support.command import error_of, listing, run, run_json
from support.disk import write_spec
from support.grafting import with_adam


def test_ls():
    tf_judge.save("m", {"a/table": tf_judge.by_rows(counting(500, 2), 2), "b": np.int64(1)})
    assert [" ".join(line.split()) for line in run("ls", "m").stdout.splitlines()] == [
        "a/table float32 [500, 2] 3.9 KiB 2 parts",
        "b int64 [] 8 B",
        "2 tensors, 1,001 parameters, 3.9 KiB (TensorFlow V2)",
    ]
    assert run_json("ls", "m")["format"] == "tf"
    assert list(listing("m", "*tab?e")) == ["a/table"]
    assert "'a/table'" in error_of("ls", "m", "a/tabel")


def test_what_ls_prints_opens_as_a_spec():
    tensors = with_adam({"a.b/t": counting(4, 2)}) | {"global_step": np.int64(1)}
    tf_judge.save("m", tensors | {"a.b/t": tf_judge.by_rows(counting(4, 2), 2)})
    Path("spec").write_text(run("ls", "m", "--json").stdout, "utf-16")
    assert run_json("ls", "spec") == run_json("ls", "m")


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        ({"dtype": "f32", "shape": []}, "tensors[1]"),
        ({"name": "w", "dtype": "f33", "shape": []}, "f33"),
        ({"name": "w", "dtype": "f32", "shape": [None]}, "integers"),
        ({"name": "w", "dtype": "f32", "shape": [-1]}, "'w'"),
        ({"name": "first", "dtype": "f32", "shape": []}, "'first'"),
    ],
)
def test_a_bad_spec(tensor, cause):
    first = {"name": "first", "dtype": "f32", "shape": []}
    Path("spec").write_text(json.dumps({"tensors": [first, tensor]}))
    assert cause in error_of("ls", "spec")


def tree(shapes, *flags):
    """The first column."""
    write_spec("spec", shapes)
    lines = run("tree", "spec", *flags).stdout.splitlines()
    return [line[:8] + line[8:].split("  ")[0] for line in map(str.rstrip, lines[1:])]


def test_tree_sorts_naturally():
    assert tree({"layer10": [1], "layer2": [2], "layer1": [3]}) == [
        "├── layer1",
        "├── layer2",
        "└── layer10",
    ]


def test_tree_folds_only_runs_of_equal_layers():
    shapes = {
        f"layers.{i}.{leaf}": [3 if i == 11 else 2] for i in [*range(12), 20] for leaf in "bw"
    }
    assert [row for row in tree(shapes) if row[-1] not in "bw"] == [
        "└── layers",
        "    ├── {0..10}",
        "    ├── 11",
        "    └── 20",
    ]
    alike = {f"layers.{i}.w": [2] for i in range(32)}
    assert tree(alike) == ["└── layers.{0..31}.w"]
    assert len(tree(alike, "--no-fold")) == 33


def test_tree_counts_what_the_depth_hides():
    shapes = {"encoder/a/w": [2], "encoder/b.c": [3], "encoder": [5]}
    assert tree(shapes, "--depth", "1") == ["└── encoder", "    └── ... 2 more"]
    [node] = run_json("tree", "spec", "--depth", "1")["children"]
    assert (node["parameters"], node["bytes"], node["more"]) == (10, 40, 2)


def test_tree_counts_one_parameter_in_the_singular():
    write_spec("spec", {"w": []})
    assert "1 param " in run("tree", "spec").stdout


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("ls m", 0),
        ("tree m", 0),
        ("ls m absent", 2),
        ("convert m out --dry-run --rename-prefix bad good", 0),
        ("graft other --into m", 1),
        ("graft m --into other", 1),
    ],
)
def test_control_characters_are_escaped(words, code):
    name = "bad\x1b[2J\r\x07\x9b\u202e"
    save_file({f"{name}.a": counting(1), f"{name}.b": counting(1), "w": counting(1)}, "m")
    save_file({"w": counting(1), "x.a": counting(1), "x.b": counting(1)}, "other")
    done = run(*words.split(), code=code)
    assert "\\x1b" in done.stdout + done.stderr
    assert (done.stdout + done.stderr).replace("\n", "").isprintable()
    assert f"{name}.a" in listing("m")
