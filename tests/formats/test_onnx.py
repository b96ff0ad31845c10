"""ONNX files, with the onnx package as the judge."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import tensorgraft as tg
from support.arrays import counting
from support.command import error_of, listing, run

TYPES = [number for number in range(1, 24) if number != TensorProto.STRING]


def model_of(initializers, nodes=(), **parts):
    graph = helper.make_graph(nodes, "graph", [], [], initializers, **parts)
    return helper.make_model(graph, producer_name="test")


def values_of(number, start):
    dtype = helper.tensor_dtype_to_np_dtype(number)
    return (np.arange(start, start + 15).reshape(3, 5) % 5).astype("f4").astype(dtype)


def every_type(start):
    tensors = []
    for number in TYPES:
        array = values_of(number, start)
        tensors.append(numpy_helper.from_array(array, f"raw.{number}"))
        tensors.append(helper.make_tensor(f"typed.{number}", number, array.shape, array.ravel()))
    return model_of(tensors)


def arrays_in(path):
    return {each.name: numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}


def test_every_dtype_is_read_and_replaced():
    onnx.save(every_type(1), "old.onnx")
    onnx.save(every_type(2), "new.onnx")
    checkpoint, expected = tg.open("old.onnx"), arrays_in("old.onnx")
    for name, array in expected.items():
        assert checkpoint[name][...].tobytes() == array.tobytes(), name
    run("graft", "old.onnx", "--into", "new.onnx", "-o", "out.onnx")
    # Sizes and masks are the target's own.
    kept = {k: v for k, v in arrays_in("new.onnx").items() if v.dtype in (np.int64, np.bool_)}
    found = arrays_in("out.onnx")
    assert {k: v.tobytes() for k, v in found.items()} == {
        k: v.tobytes() for k, v in (expected | kept).items()
    }


def branching(value):
    def branch():
        return helper.make_graph(
            [], "branch", [], [], [numpy_helper.from_array(counting(2) + value, "b")]
        )

    constant = helper.make_node(
        "Constant", [], ["c"], value=numpy_helper.from_array(counting(3) + value)
    )
    choice = helper.make_node("If", ["x"], ["y"], then_branch=branch(), else_branch=branch())
    return model_of([numpy_helper.from_array(counting(4) + value, "w")], [constant, choice])


@pytest.mark.parametrize("layout", ["inline", "one file", "many files"])
def test_constants_and_subgraphs_with_external_data(layout):
    options = {
        "save_as_external_data": layout != "inline",
        "size_threshold": 0,
        "convert_attribute": True,
    }
    for name, value in [("old", 10), ("new", 20)]:
        os.mkdir(name)
        onnx.save(
            branching(value),
            f"{name}/m.onnx",
            all_tensors_to_one_file=layout == "one file",
            **options,
        )
    assert list(listing("old/m.onnx")) == ["w", "c", "b", "b#2"]
    before = {file: file.read_bytes() for file in Path("new").iterdir()}
    run("graft", "old", "--into", "new/m.onnx", "-o", "new/out.onnx", "--exclude", "c")
    assert all(file.read_bytes() == content for file, content in before.items())
    for file in before:
        file.unlink()
    graph = onnx.load("new/out.onnx").graph
    tensors = [
        graph.initializer[0],
        graph.node[0].attribute[0].t,
        *(each.g.initializer[0] for each in graph.node[1].attribute),
    ]
    assert [numpy_helper.to_array(each)[0] - counting(1)[0] for each in tensors] == [10, 20, 10, 10]


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer(indices):
    parts = (
        numpy_helper.from_array(np.float32([7, 8]), "w"),
        numpy_helper.from_array(np.int64(indices)),
    )
    onnx.save(
        model_of([], sparse_initializer=[helper.make_sparse_tensor(*parts, [2, 3])]), "m.onnx"
    )
    assert tg.open("m.onnx")["w"][...].tolist() == [[0, 7, 0], [0, 0, 8]]


def save_external(path, location):
    tensor = TensorProto(name="w", dims=[4], data_type=TensorProto.FLOAT, data_location=1)
    tensor.external_data.add(key="location", value=location)
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(model_of([tensor]).SerializeToString())


@pytest.mark.parametrize("location", ["../secret", "ABSOLUTE", "link", "up/secret"])
def test_no_location_leads_outside(location):
    counting(4).tofile("secret")
    save_external("model/m.onnx", location.replace("ABSOLUTE", os.path.abspath("secret")))
    os.symlink("../secret", "model/link")
    os.symlink("..", "model/up")
    assert "outside the model's folder" in error_of("ls", "model/m.onnx")


def test_links_as_in_the_cache_of_hugging_face():
    save_external("blobs/1", "./m.onnx_data")
    counting(4).tofile("blobs/2")
    os.mkdir("snapshot")
    os.symlink("../blobs/1", "snapshot/m.onnx")
    assert "m.onnx_data: tensor 'w': this file" in error_of("ls", "snapshot/m.onnx")
    os.symlink("../blobs/2", "snapshot/m.onnx_data")
    assert tg.open("snapshot/m.onnx")["w"][...].tolist() == counting(4).tolist()


def test_a_short_file_is_salvaged():
    onnx.save(model_of([numpy_helper.from_array(counting(999), name) for name in "ab"]), "m.onnx")
    os.truncate("m.onnx", os.path.getsize("m.onnx") - 100)
    assert all(text in error_of("ls", "m.onnx") for text in ["truncated", "--salvage"])
    run("convert", "m.onnx", "m.npz", "--salvage", code=(0, 1))
    assert list(np.load("m.npz")) == ["a"]
