"""No chain of edits reads its source over and over. These tests count reads, and time nothing."""

import os
import random
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import tensorgraft as tg
from support import tf_judge
from support.arrays import assert_same, counting
from support.command import open_checks, run
from support.edit_chains import STEPS, as_transposed_view, in_partitions, plain, some_shape

pytestmark = pytest.mark.filterwarnings("ignore::tensorgraft.errors.Note")


@contextmanager
def counted_reads():
    """They include those of the temporary file."""

    def counters():
        return {
            k: int(v) for k, v in map(str.split, Path("/proc/self/io").read_text().splitlines())
        }

    reads, before = SimpleNamespace(), counters()
    yield reads
    after = counters()
    reads.calls = after["syscr:"] - before["syscr:"]
    # Less what /proc itself gave.
    reads.bytes = after["rchar:"] - before["rchar:"] - 256


def opened(array):
    save_file({"t": array}, "m.safetensors")
    return tg.open("m.safetensors")


def assert_saved_in_three_passes(lazy, source, expected, memory):
    with counted_reads() as reads:
        lazy.save("out.safetensors", max_memory=memory, sync=False)
    assert reads.bytes <= 3 * source.nbytes
    assert_same(load_file("out.safetensors"), expected)
    return reads


@pytest.mark.parametrize("shape", [(1 << 18, 16), (4096, 1024), (1024, 4096), (16, 1 << 18)])
@pytest.mark.parametrize("memory", ["256KiB", "2MiB"])
@pytest.mark.parametrize("edit", ["transpose", "transpose and cast", "view", "mod"])
def test_a_large_reordering(shape, memory, edit):
    array = counting(*shape)
    if edit == "view":
        torch.save({"t": torch.from_numpy(array).T}, "m.pt")
        lazy, expected = tg.open("m.pt"), array.T
    elif edit == "mod":
        lazy = tg.open(in_partitions(array)).repartition("t", 13, "div", "mod")
        expected = np.concatenate([array[i::13] for i in range(13)])
    else:
        lazy, expected = tg.open(in_partitions(array)).transpose("t"), array.T
    if "cast" in edit:
        lazy, expected = lazy.cast("float64"), expected.astype("float64")
    with counted_reads() as reads:
        lazy.save("out", to="tf", max_memory=memory, sync=False)
    assert array.nbytes - 256 <= reads.bytes <= 3 * array.nbytes + 4096
    assert_same(tf_judge.load("out"), {"t": expected})


@pytest.mark.parametrize("columns", [2, 3, 4, 64, 2048])
def test_unstacking_the_last_axis(columns):
    array = counting((1 << 22) // columns, columns)
    expected = {f"p{i}": array[:, i] for i in range(columns)}
    assert_saved_in_three_passes(opened(array).unstack("t", -1, "p{i}"), array, expected, "8MiB")


def test_a_few_passes_need_no_temporary_directory(monkeypatch):
    monkeypatch.setenv("TMPDIR", "missing")
    array = counting(1 << 18, 16)
    lazy = opened(array).unstack("t", -1, "p{i}")
    assert_same(lazy.load(), {f"p{i}": array[:, i] for i in range(16)})
    with pytest.raises(tg.errors.Error, match="Set TMPDIR"):
        opened(counting(1 << 13, 1024)).unstack("t", -1, "p{i}").load()


@pytest.mark.parametrize("step", [8, 100])
def test_a_sparse_slice_copies_nothing(step):
    array = counting(1 << 18, 16)
    index = np.s_[::step, ::3]
    lazy = opened(array).slice("t", index)
    reads = assert_saved_in_three_passes(lazy, array, {"t": array[index]}, "8MiB")
    assert reads.bytes <= array.nbytes // (1 if step == 8 else 50)


@pytest.mark.parametrize("memory", ["256KiB", "64MiB"])
def test_a_spill_blames_no_other_tensor_for_an_overflow(memory):
    array = np.ones((4096, 64), np.float32)
    array[2048:] = 1e9
    opened(array)
    words = ["convert", "m.safetensors", "o.safetensors", "--force", "--max-memory", memory]
    words += ["--cast", "f16", "--reshape", "t", "1024,256", "--split", "t", "0", "{a,b}"]
    words += ["--unstack", "a", "1", "a.{i}", "--unstack", "b", "1", "b.{i}"]
    run(*words, "--drop", "b.*")
    run(*words, "--accept", "cast=b.*")
    assert {name[0] for name in open_checks(*words)["cast"]} == {"b"}


@pytest.mark.parametrize("cast", [False, True])
def test_steps_after_a_transpose(cast):
    array = counting(2048, 2048)
    lazy, expected = opened(array).transpose("t"), array.T[::2, ::2]
    if cast:
        lazy, expected = lazy.cast("float64"), expected.astype("float64")
    lazy = lazy.slice("t", np.s_[::2, ::2])
    reads = assert_saved_in_three_passes(lazy, array, {"t": expected}, "16MiB")
    assert reads.calls < array.nbytes // 256


@pytest.mark.parametrize("rounds", [20, 60])
def test_many_rounds_on_a_small_tensor(rounds):
    array = expected = counting(48, 64)
    edits = [
        ("split", "t", "1", "{a,b}"),
        ("concat", "{b,a}", "0", "t"),
        ("transpose", "t"),
        ("reshape", "t", "48,64"),
    ]
    for _ in range(rounds):
        expected = np.concatenate(np.split(expected, 2, 1)[::-1]).T.reshape(48, 64)
    lazy = opened(array).edit(*edits * rounds)
    assert_saved_in_three_passes(lazy, array, {"t": expected}, "64MiB")


@pytest.mark.parametrize(
    ("shape", "axis"), [((64, 50_000), 1), ((50_000, 64), 0), ((50_000, 2), 0), ((8, 50_000, 3), 1)]
)
@pytest.mark.parametrize("transposed", [False, True])
def test_a_vocabulary_on_any_axis(shape, axis, transposed):
    array = counting(*shape)
    order = np.random.default_rng(0).permutation(50_100)
    Path("old.txt").write_text("".join(f"t{i}\n" for i in range(50_000)))
    Path("new.txt").write_text("".join(f"t{i}\n" for i in order))
    padding = [(0, 100 * (each == axis)) for each in range(array.ndim)]
    expected = np.pad(array, padding).take(order, axis)
    source = tg.open(as_transposed_view(array)) if transposed else opened(array)
    plan = tg.graft(source, {"t": expected * 0}, vocab={"t": ("old.txt", "new.txt")}, fill="zeros")
    reads = assert_saved_in_three_passes(plan, array, {"t": expected}, "64MiB")
    assert reads.calls < array.nbytes // 64


@pytest.mark.parametrize("index", [":, [0, -1]", "::1000, ::1000", "[0, -1], 5:", ":, ::-4000"])
@pytest.mark.parametrize("columns", [64, 8192])
def test_an_index_holds_only_its_result(index, columns):
    """The file is a hole of 1 GiB, and the process may take a quarter of that."""
    shape = ((1 << 28) // columns, columns)
    np.lib.format.open_memmap("t.npy", "w+", np.float32, shape)
    limit = "resource.setrlimit(resource.RLIMIT_DATA, (1 << 28, 1 << 28))"
    code = f"import resource, tensorgraft as tg; {limit}; [t] = tg.open('t.npy').values()"
    done = subprocess.run(
        [sys.executable, "-c", f"{code}; print(t[{index}].shape)"],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    expected = eval(f"array[{index}].shape", {"array": np.broadcast_to(0, shape)})
    assert done.stdout.strip() == str(expected), done.stderr


@pytest.mark.parametrize("store", [plain, in_partitions, as_transposed_view])
def test_the_costs_of_random_edits_add_up(store):
    """A tensor is four times its budget. An edit may add two passes, as a spill does."""
    for seed in range(100):
        rng = random.Random(f"{store.__name__} {seed}")
        array = counting(*some_shape(rng, rng.choice([1 << 20, 2**10 * 3**3 * 5 * 7])))
        lazy, largest = tg.open(store(array)), array.nbytes
        steps, chain = rng.choices(STEPS, k=rng.randint(1, 8)), f"seed {seed}: {array.shape}"
        for step in steps:
            lazy, array = step(rng, lazy, array)
            largest = max(largest, array.nbytes)
            chain += f", {step.__name__} {array.shape}"
        with counted_reads() as reads:
            arrays = lazy.load(max_memory="1MiB", accept="partitions")
        assert_same(arrays, {"t": array})
        assert reads.bytes <= (2 + 2 * len(steps)) * largest, chain
        assert reads.calls <= largest // 8, chain
