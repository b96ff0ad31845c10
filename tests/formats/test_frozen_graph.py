"""Frozen GraphDefs, with TensorFlow as the judge."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tensorgraft as tg
from support.arrays import counting
from support.command import error_of, open_checks, run

v1 = tf.compat.v1
X = counting(2, 3)


def network(seed, shape, scale):
    """Returns its outputs. It saves a checkpoint, the graph, and the graph frozen."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        kernel = v1.get_variable(
            "fc/kernel", [3, 4], initializer=v1.random_normal_initializer(seed=seed)
        )
        bias = v1.get_variable("fc/bias", [4], initializer=v1.constant_initializer(seed))
        y = tf.reshape(
            (v1.placeholder(tf.float32, name="x") @ kernel + bias) * scale, shape, name="y"
        )
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, f"{seed}/model")
        Path(f"{seed}.graph").write_bytes(graph.as_graph_def().SerializeToString())
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
        for node in frozen.node:
            # As Grappler stores zeros.
            if node.name == "fc/bias" and seed == 0:
                node.attr["value"].tensor.ClearField("tensor_content")
        Path(f"{seed}.pb").write_bytes(frozen.SerializeToString())
        return session.run(y, {"x:0": X})


def outputs_of(path):
    with tf.Graph().as_default(), v1.Session() as session:
        v1.import_graph_def(v1.GraphDef.FromString(Path(path).read_bytes()), name="")
        return session.run("y:0", {"x:0": X})


@pytest.mark.parametrize("source", ["1.pb", "1/model"])
def test_a_graft_takes_the_weights_and_keeps_the_graph(source):
    old = network(1, [4, 2], 1.0)
    network(0, [1, 8], 2.0)
    run("graft", source, "--into", "0.pb", "-o", "out.pb")
    np.testing.assert_allclose(outputs_of("out.pb"), 2 * old.reshape(1, 8), rtol=1e-6)


def test_a_trained_scalar_comes_over_and_a_changed_constant_is_a_check():
    for name, value in [("old", 2.0), ("new", 3.0)]:
        with tf.Graph().as_default() as graph, v1.Session() as session:
            scaled = v1.placeholder(tf.float32, name="x") * v1.get_variable("t", initializer=value)
            tf.add(scaled, tf.constant([value] * 3), name="y")
            session.run(v1.global_variables_initializer())
            frozen = v1.graph_util.convert_variables_to_constants(
                session, graph.as_graph_def(), ["y"]
            )
        Path(f"{name}.pb").write_bytes(frozen.SerializeToString())
    assert open_checks("graft", "old.pb", "--into", "new.pb") == {"setting": ["Const"]}
    run("graft", "old.pb", "--into", "new.pb", "-o", "out.pb", "--exclude", "Const")
    np.testing.assert_array_equal(outputs_of("out.pb"), 2 * X + 3)


def test_a_graph_that_is_not_frozen():
    network(1, [8], 1.0)
    assert "2 variables lie in a checkpoint" in error_of("ls", "1.graph")


@pytest.mark.parametrize("count", [0, 1, 4, 6])
def test_typed_fields_repeat_their_last_value(count):
    graph = v1.GraphDef()
    names = [
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "int8",
        "int32",
        "int64",
        "uint8",
        "uint64",
        "bool",
        "complex64",
    ]
    for name in names:
        node = graph.node.add(name=name, op="Const")
        tensor = node.attr["value"].tensor
        tensor.dtype = tf.as_dtype(name).as_datatype_enum
        for i in range(count):
            value = tf.cast(i + 1 if name[0] == "u" else -i - 1, name).numpy()
            tensor.MergeFrom(tf.make_tensor_proto(value))
        tensor.tensor_shape.CopyFrom(tf.TensorShape([2, 3]).as_proto())
    Path("m.pb").write_bytes(graph.SerializeToString())
    checkpoint = tg.open("m.pb")
    for node in graph.node:
        tensor = node.attr["value"].tensor
        expected = tf.io.parse_tensor(tensor.SerializeToString(), tensor.dtype).numpy()
        assert checkpoint[node.name][...].tobytes() == expected.tobytes(), node.name
