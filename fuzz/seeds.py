"""Writes the first inputs of each target into DIRECTORY/TARGET. folder.h gives their form."""

import argparse
import collections
import contextlib
import hashlib
import io
import struct
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from archive_seeds import archive_seeds, pickle_seeds
from jax_seeds import jax_seeds
from packing import content_of, in_scratch, joined, without_checksums

from support import graph_samples, samples, tf_judge, torch_files
from support.command import run
from support.ranks import save_on_ranks
from support.tables import snappy
from support.tensor_parallel import write_megatron, write_meta

Section = tuple[bytes, bytes]

TEXTS = [
    'model_checkpoint_path: "m-1"\nall_model_checkpoint_paths: ["/a/\\303\\x41", \'m-1\']\n'
    "all_model_checkpoint_timestamps: [1.5, 2] # comment\nlast_preserved_timestamp: 1\n",
    "w a.0.weight\n'b/part_0:0' \"w\" # comment\n",
    'Target name,Source name\r\nw,"a.1.weight"\r\n',
    "root a\nrename-prefix 0 first\nmove 1 x.y\nsub '(\\w+)\\.(w)' '\\2.$1'\nkeep *\ndrop w?\n",
    "--unwrap\nstrip-prefix a.\ndrop-optimizer\ncast *weight=bf16\n",
    "rename a.{i}.* b.{2i+1}.*\ncopy w v\nconcat {w,v} 0 x\nsplit x 1 {p=2,q=4}\ntranspose p\n",
    "stack a.{n}.weight 0 s\npermute s 2,0,1\nreshape s -1,_,2\nunstack s 0 t.{n}\n",
    "rename a.{1-i}.* b.{3*i+2}.*\nrename b.{3*i+j}.* c.{j}.{i}.{2*j-i+1}.*\nunstack w 0 w.{7-n}\n",
    "split w 1/2 {q=4,k=2}\nconcat {k,q} -1/2 w\nrotary w -1/1:4 pairs\nrotary a.* 1 halves\n",
    "interpolate a.1.weight 2x2 3x5\ninterpolate w 2+1 7\n",
    "slice w 1:3,::2\nresize w 5,_\nrepartition w 2 div mod\n",
    "compute a.{i}.weight '[a.{i}.weight] * [w]'\ncopy w x.weight_v\ncompute x.weight_g 2\nfold\n",
    "..., -3:5:2",
    "1.5GiB",
    "input_layer/user_embedding/embedding_weights/part_1:0",
]
FORMULAS = [
    "[a] * [v] / norm([a], 1) - -2.5e-1",
    "transpose([a] @ [b.{i}], 2, 0, 1) + mean([b.{i}])",
    "sqrt(exp([v]) @ log([b.*])) * sum([e], 0, -1)",
    "[i] * 3 + size([e], 1)",
    "zeros(2, 1) + ones() * arange(1, 7, 2)",
]
VOCABULARIES = [
    "b\na\n\nc",
    '{"a": 1, "b": 0}',
    '["a", "b"]',
    '{"model": {"vocab": [["a", -1.5], ["b", 0]]}, "added_tokens": [{"id": 2, "content": "c"}]}',
]
SERVERS = [
    "rediss://user:p%40ss@[::1]:6380/2",
    '{"format":1,"version":"v","sequence":2,"created":17,"ttl":60,"layout":"blocks","tables":[{'
    '"id":0,"name":"t","rows":9,"dim":4,"dtype":"float32","partition_strategy":"div",'
    '"layout":"blocks","rows_per_key":4,"crc32c":7}]}',
    '{"format":2,"version":"w","sequence":3,"created":18,"layout":"rows","base":"v","depends_on":'
    '["v"],"source":"/m","step":5,"metadata":{"a":"b"},"layered_tables":[{"id":0,"name":"t",'
    '"rows":9,"dim":4,"dtype":"float32","string_keys":true,"layout":"rows","rows_per_key":1,'
    '"crc32c":7,"digest":"1f","index_pages":1,"layers":[{"version":"v","id":0,"layout":"rows",'
    '"rows_per_key":1,"rows":9,"digests":9}]}],"dense":[{"id":1,"name":"b","rows":1,"dim":2,'
    '"dtype":"bool","partition_strategy":"div","shape":[2],"layout":"blocks","rows_per_key":9,'
    '"crc32c":1}]}',
]


def read_varint(stream: io.BytesIO) -> int:
    byte = stream.read(1)[0]
    return byte if byte < 0x80 else byte & 0x7F | read_varint(stream) << 7


def only_block(table: bytes) -> bytes:
    """It ends, with its checksum, where the footer says that the metaindex starts."""
    return table[: read_varint(io.BytesIO(table[-48:])) - 5]


def records(table: bytes) -> Iterator[Section]:
    block = only_block(table)
    end = len(block) - 4 * (struct.unpack("<I", block[-4:])[0] + 1)
    stream, key = io.BytesIO(block), b""
    while stream.tell() < end:
        shared, fresh, size = (read_varint(stream) for _ in range(3))
        key = key[:shared] + stream.read(fresh)
        yield key, stream.read(size)


def parts_of(file: Path) -> list[Section]:
    content = file.read_bytes()
    if file.suffix in (".index", ".v1"):
        inner = list(records(content))
    elif file.suffix in (".pt", ".npz") or file.name.startswith("consolidated"):
        with zipfile.ZipFile(file) as archive:
            inner = [(name.encode(), archive.read(name)) for name in archive.namelist()]
    elif file.suffix == ".safetensors":
        end = 8 + struct.unpack("<Q", content[:8])[0]
        inner = [(b"", content[8:end]), (b"", content[end:])]
    else:
        return [(file.name.encode(), content)]
    return [(file.name.encode() + b":" + key, value) for key, value in inner]


def packed(write: Callable[[], str]) -> bytes:
    def pack() -> bytes:
        parts = [(b".", b"")] if write() == "." else []
        parts += [part for file in sorted(Path().iterdir()) for part in parts_of(file)]
        return joined(parts)

    return in_scratch(pack)


def saved(value: object, protocol: int = 2) -> bytes:
    return packed(lambda: torch.save(value, "m.pt", pickle_protocol=protocol) or "m.pt")


def torch_seeds() -> Iterator[bytes]:
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).backward()
    optimizer.step()
    yield saved({"model": model.state_dict(), "optimizer": optimizer.state_dict()})
    yield saved(torch.nn.Sequential(model))
    yield packed(lambda: torch.jit.script(model).save("m.pt") or "m.pt")
    special = torch_files.sparse_tensors() | torch_files.quantized_tensors()
    special["conj"] = torch.ones(2, dtype=torch.complex64).conj()
    special["float8"] = torch.ones(2).to(torch.float8_e4m3fn)
    yield from (saved({"w": tensor}) for tensor in special.values())
    others = [np.ones((2, 2), order="F"), np.float32(1), {1}, frozenset(), b"a", 1 << 70, 0.5, None]
    others += [argparse.Namespace(w=torch.ones(1)), collections.deque([()]), bytearray(1), True]
    yield from (saved({"w": others}, protocol) for protocol in (1, 2, 4, 5))
    for write in samples.torch_zip, samples.torch_legacy, samples.torch_distributed:
        yield packed(write)
    yield packed(samples.torch_distributed_zstd)


def as_folder(folder: Path) -> bytes:
    parts = [(b".", b"")]
    for file in sorted(folder.rglob("*")):
        if file.is_file() and file.suffix != ".py" and not file.name.startswith("extra"):
            above = str(file.relative_to(folder)).removesuffix(file.name).encode()
            parts += [(above + name, content) for name, content in parts_of(file)]
    return joined(parts)


def rank_seeds() -> list[bytes]:
    save_on_ranks("tiny", 2, str(Path.cwd()))
    write_megatron(2, [[[0]]])
    Path("meta").mkdir()
    with contextlib.chdir("meta"):
        write_meta(2)
    return [as_folder(folder) for folder in sorted(Path().iterdir()) if folder.is_dir()]


def keras_seed(write: Callable[[], str]) -> bytes:
    return in_scratch(lambda: write() and as_folder(Path()))


def object_graph() -> bytes:
    samples.tf_objects()
    return tf_judge.load("m-1")["_CHECKPOINTABLE_OBJECT_GRAPH"].item()


def spec_of(write: Callable[[], str]) -> bytes:
    return in_scratch(lambda: run("ls", write(), "--json").stdout.encode())


def seeds() -> dict[str, list[bytes]]:
    index = content_of(samples.tf_v2, ".index")
    archives = [samples.torch_zip, samples.torch_deflated, samples.npz, samples.npz_deflated]
    return {
        "table": [index, only_block(index) + b"\0", snappy(only_block(index)) + b"\1"],
        "tensorflow": [*map(packed, [samples.tf_v2, samples.tf_v1, samples.tf_objects])],
        "graphs": [content_of(samples.tf_meta), in_scratch(object_graph)],
        "zip": [without_checksums(content_of(write)) for write in archives],
        "torch": [*torch_seeds()],
        "ranks": in_scratch(rank_seeds),
        "archives": archive_seeds(),
        "pickles": pickle_seeds(),
        **jax_seeds(),
        "hdf5": [*map(content_of, graph_samples.HDF5)],
        "keras": [*map(keras_seed, graph_samples.KERAS)],
        "onnx": [*map(packed, graph_samples.ONNX), content_of(graph_samples.onnx_exported)],
        "graphdef": [content_of(graph_samples.frozen_graph)],
        "safetensors": [
            content_of(samples.safetensors),
            *map(packed, [samples.safetensors, samples.huggingface]),
        ],
        "arrays": [content_of(samples.npy), packed(samples.npz), content_of(samples.gguf_file)],
        "spec": [
            content_of(samples.spec),
            b'# a\n{"tensors": [], /* b */ "c": [NaN,],}',
            *map(spec_of, [samples.tf_objects, samples.huggingface]),
        ],
        "text": [text.encode(encoding) for text in TEXTS for encoding in ("utf-8", "utf-16")],
        "formula": [text.encode() for text in FORMULAS],
        "vocabulary": [text.encode() for text in VOCABULARIES],
        "redis": [text.encode() for text in SERVERS],
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    for target, inputs in seeds().items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        for content in inputs:
            (folder / hashlib.sha1(content).hexdigest()).write_bytes(content)
