"""Writes Flax files, or with the argument `judge` loads the grafts of them and runs the models."""

import json
import sys
from pathlib import Path
from unittest import mock

import flax
import flax.linen as nn
import jax
import numpy as np
import optax
from flax import serialization, traverse_util
from flax.training import checkpoints, train_state
from trees import counting, expect, of_every_dtype

IDS = np.array([[0, 3], [5, 9], [2, 2]])
OPTIMIZERS = {
    "sgd": optax.sgd(0.1, momentum=0.9),
    "chain": optax.chain(
        optax.clip(1), optax.adamw(optax.linear_schedule(1, 0, 9)), optax.ema(0.9)
    ),
    "injected": optax.inject_hyperparams(optax.adam)(0.1),
    "accumulated": optax.MultiSteps(optax.adagrad(0.1), 2),
}


class Net(nn.Module):
    rows: int = 10
    hidden: int = 6

    @nn.compact
    def __call__(self, ids):
        embedded = nn.Embed(self.rows, 4, name="embed")(ids).sum(1)
        return nn.Dense(3, name="head")(nn.relu(nn.Dense(self.hidden, name="hidden")(embedded)))


GROWN = Net(rows=13, hidden=9)


def params_of(net, seed):
    """Drawn by NumPy, since JAX would compile a generator for every shape."""
    random = np.random.default_rng(seed)
    shapes = jax.eval_shape(net.init, jax.random.key(0), IDS)["params"]
    return jax.tree.map(lambda leaf: random.normal(size=leaf.shape).astype(np.float32), shapes)


def state_of(net, seed):
    params = params_of(net, seed)
    return train_state.TrainState.create(apply_fn=net.apply, params=params, tx=optax.adam(0.01))


@jax.jit
def trained(state):
    loss = lambda params: (state.apply_fn({"params": params}, IDS) ** 2).mean()  # noqa: E731
    return state.apply_gradients(grads=jax.grad(loss)(state.params))


def save(path, tree, chunk_bytes=serialization.MAX_CHUNK_SIZE):
    with mock.patch.object(serialization, "MAX_CHUNK_SIZE", chunk_bytes):
        Path(path).write_bytes(serialization.to_bytes(tree))


def load(path, template):
    return serialization.from_bytes(template, Path(path).read_bytes())


def save_folder(folder, params, is_sharded):
    """As transformers did."""
    Path(folder).mkdir()
    Path(folder, "config.json").write_text('{"model_type": "net"}')
    Path(folder, "vocab.txt").write_text("a\nb\n")
    if not is_sharded:
        return save(f"{folder}/flax_model.msgpack", params)
    weight_map = {}
    for number, key in enumerate(params, 1):
        file, shard = f"flax_model-{number:05}-of-{len(params):05}.msgpack", {key: params[key]}
        save(f"{folder}/{file}", shard)
        weight_map |= dict.fromkeys(traverse_util.flatten_dict(shard, sep="/"), file)
    index = {"metadata": {}, "weight_map": weight_map}
    Path(folder, "flax_model.msgpack.index.json").write_text(json.dumps(index))


def write():
    arrays = of_every_dtype() | {"scalar": np.float32(2.5), "empty": np.zeros((0, 3), np.float32)}
    arrays |= {"list": [counting(2), {7: counting(70_000)}], "größe": counting(1, dtype=np.uint8)}
    others = {"epoch": 3, "rate": 0.5, "title": "run", "z": 1j, "none": None, "losses": [0.5] * 99}
    others["words"] = np.array(["a", "bc"])
    Path("mixed.msgpack").write_bytes(serialization.msgpack_serialize(arrays | others))
    expect("mixed.msgpack", arrays)
    save("chunked.msgpack", chunked := {"table": counting(50, 7), "b": counting(2)}, 100)
    expect("chunked.msgpack", chunked)
    save("twice.msgpack", {"a/b": counting(1), "a": {"b": counting(2)}})

    save("old.msgpack", old := trained(trained(state_of(Net(), 0))))
    expect("old.msgpack", serialization.to_state_dict(old))
    save("same.msgpack", state_of(Net(), 1))
    save("grown.msgpack", state_of(GROWN, 1), 100)
    save("params.msgpack", params_of(Net(), 1))
    for name, optimizer in OPTIMIZERS.items():
        shapes = jax.eval_shape(optimizer.init, old.params)
        state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        save(f"{name}.msgpack", {"params": old.params, "opt_state": state})
    weights = {"w": counting(2)}
    pair = {"g_params": weights, "d_params": weights, "g_opt": ({"trace": weights},)}
    pair["optimizer"] = {"target": weights, "state": {"param_states": {"w": {"m": counting(2)}}}}
    save("pair.msgpack", pair | {"params": weights, "ema_params": weights})
    layers = {"mu": weights, "nu": weights}
    save("lookalikes.msgpack", {"opt": {"decoder": layers}, "params": {"0": layers} | weights})
    save("stats.msgpack", {"params": weights, "batch_stats": weights, "step": np.int32(1)})

    for folder, is_sharded in [("folder", False), ("shards", True)]:
        save_folder(folder, params := params_of(Net(), 2), is_sharded)
        expect(folder, params)
    flax.config.update("flax_use_orbax_checkpointing", False)
    for step in (9, 10):
        checkpoints.save_checkpoint(Path("run").resolve(), {"w": counting(step)}, step, keep=2)
    expect("run", {"w": counting(10)})


def judge():
    old = load("old.msgpack", state_of(Net(), 3))
    resumed = load("resumed.msgpack", state_of(Net(), 3))
    grown = load("grown-graft.msgpack", state_of(GROWN, 3))
    shards = {}
    for file in sorted(Path("shards-graft").glob("*.msgpack")):
        shards |= serialization.msgpack_restore(file.read_bytes())
    outputs = lambda params, net=Net(): net.apply({"params": params}, IDS)  # noqa: E731, B008
    np.savez(
        "judged.npz",
        ids=IDS,
        old=outputs(old.params),
        grown=outputs(grown.params, GROWN),
        from_torch=outputs(load("from-torch.msgpack", old.params)),
        folder=outputs(load("folder-graft/flax_model.msgpack", old.params)),
        shards=outputs(shards),
        old_mu=old.opt_state[0].mu["hidden"]["kernel"],
        grown_mu=grown.opt_state[0].mu["hidden"]["kernel"],
        steps=[old.step, resumed.step, grown.step],
        continued=outputs(trained(old).params),
        resumed=outputs(trained(resumed).params),
    )


judge() if sys.argv[1:] == ["judge"] else write()
