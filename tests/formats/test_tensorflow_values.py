"""TensorFlow writes what we read, and reads what we write."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from support import tf_judge
from support.arrays import assert_reads_as, assert_same, counting, noise
from support.command import listing, run
from support.tables import write_bundle
from support.tf_judge import Sliced, by_rows

V1_DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "qint8", "quint8", "qint32"),
    *("float16", "float32", "float64", "complex64", "complex128", "string"),
]
DTYPES = [
    *V1_DTYPES,
    *("uint32", "uint64", "qint16", "quint16", "int4", "uint4", "bfloat16"),
    *("float8_e5m2", "float8_e4m3fn"),
]
SHAPES = {"scalar": (), "empty": (0, 3), "cube": (3, 5, 7)}


def samples(dtype):
    numpy_dtype = tf.as_dtype(dtype).as_numpy_dtype
    return {name: noise(numpy_dtype, shape) for name, shape in SHAPES.items()}


def assert_copies(source, arrays, dtype):
    assert {tensor["dtype"] for tensor in listing(source).values()} == {dtype}
    assert_reads_as(source, arrays)
    run("convert", source, "out/m")
    assert set(tf_judge.dtypes_in("out/m").values()) == {tf.as_dtype(dtype)}


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    tf_judge.save("m", samples(dtype))
    assert_copies("m", samples(dtype), dtype)
    assert_same(tf_judge.load("out/m"), tf_judge.load("m"))


@pytest.mark.parametrize("dtype", V1_DTYPES)
def test_every_v1_dtype(dtype):
    arrays = samples(dtype)
    tf_judge.save_v1("v1", arrays)
    tf_judge.save("v2", arrays)
    assert_copies("v1", arrays, dtype)
    assert_same(tf_judge.load("out/m"), tf_judge.load("v2"))


@pytest.mark.parametrize(
    ("dtype", "number"),
    [("float8_e4m3fnuz", 26), ("float8_e4m3b11fnuz", 27), ("float8_e5m2fnuz", 28)],
)
def test_dtypes_that_tensorflow_names_but_has_no_kernels_for(dtype, number):
    write_bundle("m", {"w": np.arange(256, dtype=np.uint8)}, dtype=number)
    run("convert", "m", "out/m", "--cast", "float32")
    expected = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, dtype)).astype(np.float32)
    np.testing.assert_array_equal(tf_judge.load("out/m")["w"], expected)


CUTS = {
    "rows": ["0,3:-", "3,67:-", "70,30:-"],
    "columns": ["-:0,1", "-:1,5"],
    "spelled out": ["0,50:0,6", "50,50:0,6"],
    "no grid, in no order": ["40,60:2,4", "0,100:0,2", "0,40:5,1", "0,40:2,3"],
}


@pytest.mark.parametrize("save", [tf_judge.save, tf_judge.save_v1])
@pytest.mark.parametrize("dtype", ["float32", "int64", "float16", "string"])
def test_partitions_are_merged_on_reading_and_kept_on_writing(save, dtype):
    array = noise(tf.as_dtype(dtype).as_numpy_dtype, (100, 6))
    save("m", {name: Sliced(array, parts) for name, parts in CUTS.items()})
    assert_reads_as("m", dict.fromkeys(CUTS, array))

    run("convert", "m", "out/m", "--rename-prefix", "", "new/")
    for name, parts in CUTS.items():
        assert len(listing("out/m")[f"new/{name}"]["partitions"]) == len(parts)
        for part in parts:
            spec = tf_judge.slice_spec(array, part)
            restored = tf_judge.restore("out/m", f"new/{name}", tf.as_dtype(dtype), spec)
            assert_same({part: restored}, {part: tf_judge.part_of(array, part)})


def test_slice_keys_of_long_tables():
    array = noise("int8", (1_100_000,))
    parts = ["0,63", "63,1", "64,8127", "8191,1", "8192,1040384", "1048576,51424"]
    tf_judge.save("m", {"table": Sliced(array, parts)})
    run("convert", "m", "out/m", "--move", "table", "täble")
    assert_same(tf_judge.load("out/m"), {"täble": array})


def test_v1_shards_are_united():
    table = counting(10, 2)
    tf_judge.save_v1("m-00000-of-00002", {"table": Sliced(table, ["0,4:-"]), "a": counting(3)})
    tf_judge.save_v1("m-00001-of-00002", {"table": Sliced(table, ["4,6:-"]), "b": counting(2)})
    for path in ["m", "m-?????-of-00002", "m-00001-of-00002", "."]:
        assert_reads_as(path, {"table": table, "a": counting(3), "b": counting(2)})


def test_v2_shards_both_ways():
    arrays = {name: noise("float32", (300,)) for name in "abc"}
    for name, array in arrays.items():
        tf_judge.save(f"parts/{name}", {name: array})
    parts = [f"parts/{name}" for name in arrays]
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix="m")
    assert_reads_as("m", arrays)

    run("convert", "m", "out/m", "--shard-size", "2400")
    assert [path.stat().st_size for path in sorted(Path("out").glob("m.data*"))] == [2400, 1200]
    assert_same(tf_judge.load("out/m"), arrays)


def test_irregular_cuts_of_max_shard_size_policy():
    array = counting(7, 9, 11)
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=500)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    tf.train.Checkpoint(w=tf.Variable(array)).write("m", options=options)
    run("convert", "m", "out/m", "--move", "w", "v")
    restored = tf.Variable(np.zeros_like(array))
    tf.train.Checkpoint(v=restored).read("out/m").assert_consumed()
    np.testing.assert_array_equal(restored, array)


def test_an_index_of_many_blocks():
    arrays = {f"{index}/{'long' * 100}": counting(1, start=index) for index in range(1500)}
    tf_judge.save("m", arrays)
    run("convert", "m", "out/m")
    assert Path("out/m.index").stat().st_size > 2 * 256 * 1024
    reader = tf.train.load_checkpoint("out/m")
    assert_same({n: reader.get_tensor(n) for n in reader.get_variable_to_shape_map()}, arrays)


@pytest.mark.parametrize("form", [{"compressed": True}, {"order": ">"}], ids=["snappy", "big"])
def test_forms_that_tensorflow_only_reads(form):
    dtypes = ["int8", "int16", "float16", "float32", "int64", "complex64", "complex128", "object"]
    arrays = {f"{dtype}/{dtype}": noise(dtype, (2, 3)) for dtype in dtypes}
    write_bundle("m", arrays, **form)
    assert_same(tf_judge.load("m"), arrays)
    assert_reads_as("m", arrays)
    run("convert", "m", "out/m")
    assert_same(tf_judge.load("out/m"), arrays)


def test_a_bundle_without_tensors():
    write_bundle("m", {})
    run("convert", "m", "out/m")
    assert tf.train.list_variables("out/m") == []


def test_a_cast_says_that_float16_partitions_are_rigid():
    tf_judge.save("m", {"table": by_rows(counting(10, 2), 2)})
    assert "very same partitions" in run("convert", "m", "out/m", "--cast", "fp16").stderr
    restored = tf_judge.restore("out/m", "table", tf.float16, "10 2 5,5:-")
    np.testing.assert_array_equal(restored, counting(10, 2)[5:])
