"""Writes Orbax checkpoints of every layout, or with the argument `tiny` those of jax_samples."""

import json
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import tensorstore as ts
from flax import nnx, serialization
from orbax.checkpoint import msgpack_utils
from trees import counting, expect, of_every_dtype


def on_devices(array, *axes):
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (4, 2)), ("x", "y"))
    return jax.device_put(array, jax.NamedSharding(mesh, jax.P(*axes)))


def save(path, tree, chunk_bytes=None, **layout):
    each = jax.tree.map(lambda _: ocp.SaveArgs(chunk_byte_size=chunk_bytes), tree)
    checkpointer = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**layout))
    checkpointer.save(Path(path).resolve(), args=ocp.args.PyTreeSave(tree, save_args=each))


def write_zarr(folder, array, **metadata):
    """Leaves out the chunks that are all zeros, as Orbax once did."""
    metadata |= {"dtype": array.dtype.str, "fill_value": 0}
    spec = {"driver": "zarr", "kvstore": f"file://{Path(folder).resolve()}/", "metadata": metadata}
    ts.open(spec, create=True, dtype=array.dtype, shape=array.shape).result().write(array).result()


def move_into_ocdbt(folder, **config):
    """Orbax's own trees have one node, unless they take 100 MB."""
    base = f"file://{Path(folder).resolve()}/"
    arrays = [path.parent for path in Path(folder).glob("*/*") if path.name[:2] in (".z", "za")]
    files = [file for array in arrays for file in array.rglob("*") if file.is_file()]
    store = ts.KvStore.open({"driver": "ocdbt", "base": base, "config": config}).result()
    with ts.Transaction(atomic=True) as transaction:
        for file in files:
            store.with_transaction(transaction)[str(file.relative_to(folder))] = file.read_bytes()
    for array in arrays:
        shutil.rmtree(array)
    metadata = Path(folder, "_METADATA")
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"use_ocdbt": True}))


def write_old(folder):
    """With the tree and its small values in msgpack. Orbax still restores that."""
    table = counting(5, 3)
    table[:2] = 0
    write_zarr(f"{folder}/params.table", table, chunks=[2, 2], compressor={"id": "gzip"})
    tree = {"params": {"table": "PLACEHOLDER://params.table", "bias": counting(3)}, "step": 7}
    Path(folder, "checkpoint").write_bytes(msgpack_utils.msgpack_serialize(tree))


def write_run(folder, steps, prefix=None, **items):
    options = ocp.CheckpointManagerOptions(step_prefix=prefix)
    with ocp.CheckpointManager(Path(folder).resolve(), options=options) as manager:
        for step in steps:
            trees = {name: ocp.args.StandardSave(make(step)) for name, make in items.items()}
            manager.save(step, args=ocp.args.Composite(notes=ocp.args.JsonSave({}), **trees))


def write_all():
    arrays = of_every_dtype() | {
        "rows": on_devices(counting(8, 6), "x"),
        "columns": on_devices(counting(3, 16), None, ("x", "y")),
        "both": on_devices(counting(64, 2, 48), "x", None, "y"),
        "copies": on_devices(counting(5)),
        "haiku/~/layer.0": [counting(2), np.float32(3)],
        "step": 7,
        "rate": 0.5,
    }
    tree = arrays | {"title": "run", "none": None, "empty": {}}
    for store in ("ocdbt", "files"):
        for zarr in (2, 3):
            save(path := f"{store}{zarr}", tree, use_ocdbt=store == "ocdbt", use_zarr3=zarr == 3)
            expect(path, arrays)
    save("raw", tree, use_compression=False)
    save("inner", tree, chunk_bytes=256, use_zarr3=True)
    few = {key: arrays[key] for key in ("rows", "columns", "both", "step")}
    save("deep", few, use_ocdbt=False)
    move_into_ocdbt("deep", max_decoded_node_bytes=200, max_inline_value_bytes=40)
    for path, saved in [("raw", arrays), ("inner", arrays), ("deep", few)]:
        expect(path, saved)

    write_old("old")
    expect("old", ocp.PyTreeCheckpointer().restore(Path("old").resolve()))

    large = {"table": np.random.default_rng(0).integers(99, size=(2048, 1024), dtype=np.int32)}
    save("large", {"table": on_devices(large["table"], "x", "y")})
    expect("large", large)
    wide = {"table": np.tile(np.arange(251, dtype=np.uint8), (2048, 200))}
    write_zarr("wide/table", wide["table"], chunks=[2048, 251], compressor={"id": "zstd"})
    Path("wide/checkpoint").write_bytes(serialization.to_bytes({"table": "PLACEHOLDER://table"}))
    expect("wide", wide)

    numbered = lambda step: {"w": counting(step)}  # noqa: E731
    write_run("run", [9, 10], state=numbered)
    expect("run", numbered(10))
    write_run("items", [2], "mine", first=numbered, second=lambda _: numbered(3))
    expect("items", {"first": numbered(2), "second": numbered(3)})

    model = nnx.Linear(2, 3, rngs=nnx.Rngs(0), kernel_init=nnx.initializers.ones)
    optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)
    save("nnx", {"model": nnx.state(model), "optimizer": nnx.state(optimizer)})


def write_tiny():
    tree = {"w": counting(4, 2), "n": 3}
    save("ocdbt", tree)
    save("zarr3", {"w": tree["w"]}, chunk_bytes=16, use_ocdbt=False, use_zarr3=True)
    save("bare", tree, chunk_bytes=16, use_ocdbt=False, use_compression=False)
    move_into_ocdbt("bare", compression=None, max_decoded_node_bytes=99, max_inline_value_bytes=9)
    write_old("old")
    serialization.MAX_CHUNK_SIZE = 16
    state = {"params": {"w": tree["w"]}, "opt_state": [{"mu": {"w": tree["w"]}}], "step": 0}
    Path("m.msgpack").write_bytes(serialization.to_bytes(state | {"loss": np.float16(1), "a": "b"}))


write_tiny() if sys.argv[1:] == ["tiny"] else write_all()
