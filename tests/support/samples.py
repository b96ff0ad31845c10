"""One small checkpoint of each format, written by the real frameworks into the working directory.

Each function returns the path to open.
"""

import json
import zipfile
from pathlib import Path

import gguf
import numpy as np
import tensorflow as tf
import torch
from safetensors.numpy import save_file

from support import distributed, tf_judge
from support.arrays import counting
from support.command import run
from support.tables import write_bundle

ARRAYS = {"w": counting(3, 2), "b": np.arange(1, 4)}
PARTS = {"parts": tf_judge.by_rows(counting(4, 2), 2), "words": np.array([b"a", b"bc"], object)}


def tensors():
    weight = torch.tensor(ARRAYS["w"])
    return {"w": weight, "tied": weight, "view": weight.T, "b": torch.tensor(ARRAYS["b"])}


def tf_v2():
    tf_judge.save("m", ARRAYS | PARTS)
    return "m"


def tf_v1():
    tf_judge.save_v1("m.v1", ARRAYS | PARTS)
    return "m.v1"


def tf_snappy():
    write_bundle("m", ARRAYS, compressed=True)
    return "m"


def tf_objects():
    weight = tf.Variable(ARRAYS["w"])
    optimizer = tf.compat.v1.train.MomentumOptimizer(0.1, 0.9)
    optimizer.apply_gradients([(weight, weight)])
    tf.train.Checkpoint(w=weight, optimizer=optimizer).save("m")
    return "."


def tf_meta():
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        parts = v1.fixed_size_partitioner(2)
        v1.get_variable("w", [4], initializer=v1.zeros_initializer(), partitioner=parts)
        graph = v1.train.export_meta_graph()
    kept = [node for node in graph.graph_def.node if node.op == "VarHandleOp"]
    graph.graph_def.CopyFrom(v1.GraphDef(node=kept))
    graph.meta_info_def.ClearField("stripped_op_list")
    Path("m.meta").write_bytes(graph.SerializeToString())
    return "m.meta"


def torch_zip():
    torch.save({"model": tensors(), "epoch": 3}, "m.pt")
    return "m.pt"


def torch_deflated():
    with zipfile.ZipFile(torch_zip()) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile("m.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return "m.pt"


def torch_legacy():
    torch.save(tensors(), "m.pth", _use_new_zipfile_serialization=False)
    return "m.pth"


def torch_distributed():
    distributed.save({"w": tensors()["w"]}, ".")
    return "."


def torch_distributed_zstd():
    distributed.save({"w": tensors()["w"], "step": 1}, ".", zstd=True)
    return "."


def safetensors():
    save_file(ARRAYS, "m.safetensors", {"format": "pt"})
    return "m.safetensors"


def huggingface():
    shards = {"wte.weight": "a.safetensors", "b": "b.safetensors"}
    for (name, file), array in zip(shards.items(), ARRAYS.values(), strict=True):
        save_file({name: array}, file)
    Path("model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    Path("config.json").write_text(json.dumps({"architectures": ["GPT2LMHeadModel"]}))
    return "."


def npy():
    np.save("m.npy", ARRAYS["w"].T)
    return "m.npy"


def npz():
    np.savez("m.npz", **ARRAYS)
    return "m.npz"


def npz_deflated():
    np.savez_compressed("m.npz", **ARRAYS)
    return "m.npz"


def gguf_file():
    writer = gguf.GGUFWriter("m.gguf", "llama")
    writer.add_token_list(["a", "bc"])
    writer.add_tensor("w", ARRAYS["w"])
    writer.add_tensor("q", np.ones((1, 34), np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return "m.gguf"


def spec():
    listing = run("ls", tf_v2(), "--json").stdout
    for file in Path().iterdir():
        file.unlink()
    Path("m.json").write_text(json.dumps(json.loads(listing)))
    return "m.json"
