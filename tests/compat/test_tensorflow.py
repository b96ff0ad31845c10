"""The drop-in and real TensorFlow, side by side. See docs/reference/drop-ins.md."""

import os
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.tools import inspect_checkpoint as their_tool
from tensorflow.python.training import py_checkpoint_reader

from support import tf_judge
from support.arrays import assert_same, counting, noise
from support.disk import flip_bit
from tensorgraft.compat import inspect_checkpoint as our_tool
from tensorgraft.compat import tensorflow as ours

theirs = types.SimpleNamespace(
    NewCheckpointReader=tf.compat.v1.train.NewCheckpointReader,
    load_checkpoint=tf.train.load_checkpoint,
    list_variables=tf.train.list_variables,
    load_variable=tf.train.load_variable,
    latest_checkpoint=tf.train.latest_checkpoint,
    error_translator=py_checkpoint_reader.error_translator,
)

V1_DTYPES = ["float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool", "string"]
V2_DTYPES = [*V1_DTYPES, "float16", "bfloat16", "uint16", "uint32", "uint64", "complex64"]
V2_DTYPES += ["complex128", "float8_e5m2", "float8_e4m3fn", "int4"]
DATA = "m.data-00000-of-00001"


def generated(dtypes):
    shapes = [(), (3,), (2, 0), (2, 3, 4)]
    return {
        f"{name}/{len(s)}/é": noise(tf.as_dtype(name).as_numpy_dtype, s)
        for name in dtypes
        for s in shapes
    }


def outcome(call, api):
    """A result, or the class and code of the error."""
    try:
        return call(api)
    except Exception as error:
        return type(error).__name__, getattr(error, "error_code", None)


def assert_readers_agree(path):
    mine, real = ours.NewCheckpointReader(path), theirs.NewCheckpointReader(path)
    assert mine.get_variable_to_shape_map() == real.get_variable_to_shape_map()
    assert ours.list_variables(Path(path)) == theirs.list_variables(Path(path))
    dtypes = mine.get_variable_to_dtype_map()
    for name, dtype in real.get_variable_to_dtype_map().items():
        assert dtypes[name] == dtype and dtype == dtypes[name]
        for fact in ("name", "as_numpy_dtype", "as_datatype_enum"):
            assert getattr(dtypes[name], fact) == getattr(dtype, fact)
        assert (repr(dtypes[name]), str(dtypes[name])) == (repr(dtype), str(dtype))
        assert mine.has_tensor(name) and mine.has_tensor(name.encode())
        assert not mine.has_tensor(name + ":0") and not real.has_tensor(name + ":0")
        a, b = mine.get_tensor(name.encode()), real.get_tensor(name)
        assert type(a) is type(b), name
        assert_same({name: a}, {name: b})
        assert_same({name: ours.load_variable(path, name + ":0")}, {name: b})
        assert not isinstance(a, np.ndarray) or a.flags.writeable
    return mine, real


def test_v2():
    quantized = {"q": np.zeros(2, tf.qint8.as_numpy_dtype)}
    tf_judge.save("m", generated(V2_DTYPES) | quantized)
    mine, real = assert_readers_agree("m")
    assert mine.debug_string() == real.debug_string()


def test_v1():
    tf_judge.save_v1("m", generated(V1_DTYPES))
    mine, real = assert_readers_agree("m")
    assert sorted(mine.debug_string().splitlines()) == sorted(real.debug_string().splitlines())


def test_partitioned():
    tf_judge.save("m", {"t": tf_judge.by_rows(counting(7, 2), 3)})
    mine, real = assert_readers_agree("m")
    assert mine.debug_string() == b"t (DT_FLOAT) [7,2]\n" != real.debug_string()


def test_what_only_tensorflow_refuses():
    half = counting(4, 2).astype(np.float16)
    tf_judge.save("v2", {"t": tf_judge.by_rows(half, 2)})
    tf_judge.save_v1("v1", {"t": tf_judge.by_rows(half, 2)})
    for path in ("v1", "v2", "v2.index", "v2.data-00000-of-00001"):
        assert isinstance(
            outcome(lambda api, path=path: api.load_variable(path, "t"), theirs), tuple
        )
        assert_same({"t": ours.load_variable(path, "t")}, {"t": half})
    assert ours.load_checkpoint("v1").debug_string() == theirs.load_checkpoint("v1").debug_string()


@pytest.fixture
def run_directory():
    state = tf.train.Checkpoint(w=tf.Variable([1.0, 2.0]), data=iter(tf.data.Dataset.range(3)))
    manager = tf.train.CheckpointManager(state, "run", 3)
    manager.save()
    manager.save()
    os.mkdir("empty")
    os.mkdir("blank")
    Path("blank/checkpoint").touch()
    Path("garbage").write_bytes(b"no checkpoint at all" * 5)


CALLS = [
    lambda api: api.latest_checkpoint("run"),
    lambda api: api.latest_checkpoint("run/"),
    lambda api: api.latest_checkpoint(os.path.abspath("run")),
    lambda api: api.latest_checkpoint("run", "other"),
    lambda api: api.latest_checkpoint("empty"),
    lambda api: api.latest_checkpoint("absent"),
    lambda api: api.latest_checkpoint("blank"),
    lambda api: api.latest_checkpoint(".", "garbage"),
    lambda api: api.list_variables("run"),
    lambda api: api.list_variables("empty"),
    lambda api: api.list_variables("absent"),
    lambda api: api.NewCheckpointReader("garbage"),
    lambda api: api.load_variable("run", "absent"),
    lambda api: api.load_variable("run", "data/.ATTRIBUTES/ITERATOR_STATE"),
    lambda api: api.load_variable("run", "save_counter/.ATTRIBUTES/VARIABLE_VALUE"),
    lambda api: api.error_translator(RuntimeError("Key w not found in checkpoint")),
    lambda api: api.error_translator(RuntimeError("Data type not supported")),
    lambda api: api.error_translator(RuntimeError("Failed to get matching files on x")),
    lambda api: api.error_translator(RuntimeError("Unable to open table file x")),
    lambda api: api.error_translator(RuntimeError("anything else")),
]


@pytest.mark.filterwarnings("ignore::tensorgraft.Note")
@pytest.mark.usefixtures("run_directory")
def test_directories_and_failures():
    assert [outcome(call, ours) for call in CALLS] == [outcome(call, theirs) for call in CALLS]
    for path, name in [("absent", "w"), ("run", "absent")]:
        with pytest.raises(ours.errors.NotFoundError) as mine:
            ours.load_variable(path, name)
        with pytest.raises(tf.errors.NotFoundError) as real:
            theirs.load_variable(path, name)
        assert mine.value.message == real.value.message


def test_a_moved_directory():
    tf.train.Checkpoint(w=tf.Variable(1.0)).write("run/m")
    tf.compat.v1.train.update_checkpoint_state("run", os.path.abspath("run/m"))
    assert ours.latest_checkpoint("run") == theirs.latest_checkpoint("run")
    shutil.move("run", "moved")
    assert (ours.latest_checkpoint("moved"), theirs.latest_checkpoint("moved")) == ("moved/m", None)


@pytest.mark.parametrize(
    ("damage", "lists", "error"),
    [
        (lambda: flip_bit(DATA, 3), True, "DataLossError"),
        (lambda: os.truncate(DATA, 5), True, "DataLossError"),
        (lambda: os.remove(DATA), True, "NotFoundError"),
        (lambda: flip_bit("m.index", 12), False, "DataLossError"),
        (lambda: os.truncate("m.index", 30), False, "DataLossError"),
    ],
)
def test_damage_maps_by_kind(damage, lists, error):
    tf_judge.save("m", {"w": counting(4)})
    damage()
    assert isinstance(outcome(lambda api: api.load_variable("m", "w"), theirs), tuple)
    with pytest.raises(getattr(ours.errors, error)) as caught:
        ours.load_variable("m", "w")
    assert caught.value.error_code == getattr(tf.errors, error)(None, None, "").error_code
    if lists:
        assert ours.list_variables("m") == theirs.list_variables("m") == [("w", [4])]


@pytest.mark.usefixtures("run_directory")
@pytest.mark.parametrize("path", ["run/ckpt-2", "absent"])
def test_inspect_checkpoint_prints_the_same(path, capsys, monkeypatch):
    weight = "w/.ATTRIBUTES/VARIABLE_VALUE"
    for flags, arguments in [
        ([], ("", False)),
        (["--all_tensors"], ("", True)),
        (["--all_tensor_names=true"], ("", False, True)),
        ([f"--tensor_name={weight}"], (weight, False)),
        (["--tensor_name", "absent"], ("absent", False)),
        (["--count_exclude_pattern=^w|counter"], ("", False, False, "^w|counter")),
        (
            ["--tensor_name", weight, "--printoptions", "threshold=1", "edgeitems=0"],
            (weight, False),
        ),
    ]:
        monkeypatch.setattr(sys, "argv", ["inspect_checkpoint", f"--file_name={path}", *flags])
        with np.printoptions():
            our_tool.main()
            printed = capsys.readouterr().out
            their_tool.print_tensors_in_checkpoint_file(path, *arguments)
        assert printed == capsys.readouterr().out != ""
