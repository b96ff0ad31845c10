"""Small HDF5, Keras, ONNX and GraphDef files, written as those of samples.py are."""

import h5py
import keras
import numpy as np
import onnx
import tensorflow as tf
import torch
from onnx import TensorProto, helper, numpy_helper

from support.arrays import counting

WEIGHT = counting(3, 2)


def hdf5_old():
    with h5py.File("m.h5", "w") as file:
        file["w"] = WEIGHT
        file["w"].attrs["unit"] = "m"
        file["tied"] = file["w"]
    return "m.h5"


def hdf5_old_chunks():
    with h5py.File("m.h5", "w") as file:
        filters = {"compression": "gzip", "shuffle": True, "fletcher32": True}
        file.create_dataset("w", (4, 4), ">f2", chunks=(2, 3), fillvalue=2, **filters)[0] = 1
    return "m.h5"


def hdf5_new_chunks():
    with h5py.File("m.h5", "w", libver="latest") as file:
        for i, most in enumerate([(3, 2), (None, 2), (None, None)]):
            file.create_dataset(f"w{i}", data=WEIGHT, chunks=(1, 1), maxshape=most, compression=1)
    return "m.h5"


def hdf5_new_group():
    with h5py.File("m.h5", "w", libver="latest") as file:
        file["flag"], file["complex"] = [True], [1j]
        for i in range(8):
            file[f"tied{i}"] = file["flag"]
    return "m.h5"


def keras_archive():
    keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save("m.keras")
    return "m.keras"


def click_model():
    layers = keras.layers
    word, price = keras.Input((1,), dtype="string", name="word"), keras.Input((2,), name="price")
    rows = layers.Embedding(3, 2)(layers.StringLookup(vocabulary=["a", "b"])(word))
    model = keras.Model(
        [word, price], layers.Dense(1)(keras.ops.concatenate([rows[:, 0], price], 1))
    )
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    return model


def keras_folder():
    click_model().save(".", zipped=False)
    return "."


def keras_lists():
    inner = keras.Sequential([keras.layers.Dense(1)])
    model = keras.Sequential([keras.Input((1,)), inner])
    model.compile(keras.optimizers.SGD(momentum=0.5), "mse")
    model.optimizer.build(model.trainable_variables)
    model.save("m.h5")
    return "m.h5"


def keras_shards():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
    model.save_weights("m.weights.json", max_shard_size=6.5e-8)
    return "m.weights.json"


def onnx_model():
    sparse = numpy_helper.from_array(np.float32([7]), "s"), numpy_helper.from_array(np.int64([1]))
    branch = helper.make_graph(
        [], "", [], [], [helper.make_tensor("b", TensorProto.INT4, [3], [1, 2, 3])]
    )
    nodes = [
        helper.make_node(
            "Constant", [], ["c"], value=helper.make_tensor("", TensorProto.FLOAT16, [2], [1, 2])
        ),
        helper.make_node("If", ["x"], ["y"], then_branch=branch),
    ]
    tensors = [numpy_helper.from_array(WEIGHT, "w")]
    parts = {"sparse_initializer": [helper.make_sparse_tensor(*sparse, [2])]}
    return helper.make_model(helper.make_graph(nodes, "", [], [], tensors, **parts))


def onnx_inline():
    onnx.save(onnx_model(), "m.onnx")
    return "m.onnx"


def onnx_external():
    onnx.save(
        onnx_model(), "m.onnx", save_as_external_data=True, size_threshold=0, location="values"
    )
    return "m.onnx"


def onnx_exported(dynamo=False):
    nn = torch.nn
    layers = (
        nn.Conv1d(2, 2, 1),
        nn.BatchNorm1d(2),
        nn.LayerNorm(2),
        nn.Linear(2, 2),
        nn.LayerNorm(2),
    )
    options = {"dynamo": dynamo, "external_data": False, "verbose": False}
    torch.onnx.export(nn.Sequential(*layers).eval(), (torch.ones(1, 2, 2),), "m.onnx", **options)
    return "m.onnx"


def onnx_dynamo():
    model = onnx.load(onnx_exported(dynamo=True))
    for node in model.graph.node:
        kept = [pair for pair in node.metadata_props if pair.key.endswith(("scopes", "rule_name"))]
        del node.metadata_props[:]
        node.metadata_props.extend(kept)
    onnx.save(model, "m.onnx")
    return "m.onnx"


def frozen_graph():
    with tf.Graph().as_default() as graph:
        tf.constant(WEIGHT, name="w") * tf.constant(2.0, shape=[2], name="splat")
        tf.constant([1, 2], tf.float16, name="half")
        tf.constant("text")
    tf.io.write_graph(graph, ".", "m.pb", as_text=False)
    return "m.pb"


HDF5 = [hdf5_old, hdf5_old_chunks, hdf5_new_chunks, hdf5_new_group]
KERAS = [keras_folder, keras_lists, keras_shards]
ONNX = [onnx_inline, onnx_external, onnx_dynamo]
UNCHECKED = [*HDF5, keras_lists, onnx_inline, onnx_external, onnx_exported, frozen_graph]
