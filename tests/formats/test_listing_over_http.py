"""The index of these formats lies between their values, and a listing still reads only that."""

import os

import keras
import onnx
import pytest
import tensorflow as tf

import tensorgraft as tg
from support.arrays import counting
from support.proxy import HOST
from support.remote_files import web_server

ARRAYS = [counting(700, 700) + i for i in range(4)]


def write_keras(path):
    layers = [keras.layers.Dense(700, use_bias=False) for _ in ARRAYS]
    model = keras.Sequential([keras.Input((700,)), *layers])
    model.set_weights(ARRAYS)
    model.save(path) if path.endswith(".keras") else model.save_weights(path)


def write_onnx(path):
    tensors = [onnx.numpy_helper.from_array(array, str(i)) for i, array in enumerate(ARRAYS)]
    model = onnx.helper.make_model(onnx.helper.make_graph([], "graph", [], [], tensors))
    onnx.save(model, path, save_as_external_data="external" in path, location="values")


def write_frozen_graph(path):
    with tf.Graph().as_default() as graph:
        for array in ARRAYS:
            tf.constant(array)
    tf.io.write_graph(graph, ".", path, as_text=False)


@pytest.mark.parametrize(
    ("path", "write"),
    [
        ("m.keras", write_keras),
        ("m.weights.h5", write_keras),
        ("m.onnx", write_onnx),
        ("external.onnx", write_onnx),
        ("m.pb", write_frozen_graph),
    ],
)
def test_a_listing_reads_the_index_and_a_copy_the_values_once(path, write):
    write(path)
    size = sum(map(os.path.getsize, os.listdir()))
    asked = []

    def admits(request):
        start, _, end = request.headers.get("Range", "bytes=0-0")[6:].partition("-")
        asked.append(int(end) - int(start))
        return True

    with web_server(admits) as port:
        checkpoint = tg.open(f"http://{HOST}:{port}/{path}")
        assert sum(asked) < size / 10 and len(asked) < 30
        checkpoint.save("out.npz")
    assert sum(asked) < 1.2 * size
    assert [array.tobytes() for array in tg.load("out.npz").values()] == [
        a.tobytes() for a in ARRAYS
    ]
