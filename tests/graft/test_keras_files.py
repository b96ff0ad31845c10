"""Grafts between Keras' own files, with Keras as the judge."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers

import tensorgraft as tg
from support.command import error_of, listing, run, run_json
from support.grafting import checks_of, follow_advice, option

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

RNG = np.random.default_rng(0)
DATA = {name: RNG.integers(0, 9, (16, 1)) for name in ["user", "age", "item", "city"]}
DATA["price"] = RNG.normal(size=(16, 2)).astype("f4")


def randomised(model):
    for variable in model.weights:
        if variable.dtype.startswith("float"):
            variable.assign(
                RNG.uniform(0.2, 1, variable.shape) * RNG.choice([-1, 1], variable.shape)
            )
        if variable.name == "moving_variance":
            variable.assign(np.abs(variable.numpy()))
    return model


def click_model(features, *, named=True, join="flat", cross=False):
    """All tables have one shape, so that only the graph tells them apart."""
    keras.backend.clear_session()
    inputs, parts = {}, []
    for name in features:
        if name == "price":
            part = inputs[name] = keras.Input((2,), name=name)
        else:
            inputs[name] = keras.Input((1,), dtype="int32", name=name)
            part = layers.Embedding(9, 4, name=f"{name}_emb" if named else None)(inputs[name])
            part = layers.Flatten()(part) if join in ("flat", "ops") else part
        parts.append(part)
    if join == "ops":
        x = keras.ops.concatenate(parts, axis=-1)
    else:
        x = layers.Flatten()(layers.Concatenate(axis=1 if join == "rows" else -1)(parts))
    x = layers.BatchNormalization()(x)
    if cross:
        x = x * layers.Dense(x.shape[-1])(x) + x
    tower = keras.Sequential([layers.Dense(12, "tanh"), layers.Dropout(0.1), layers.Dense(1)])
    return randomised(keras.Model(inputs, tower(x)))


def outputs(model):
    return np.asarray(model({name: DATA[name] for name in model.input}))


def grafted(old, new, *flags, suffix=".keras"):
    for name, model in [("old", old), ("new", new)]:
        model.save_weights(name + suffix) if "weights" in suffix else model.save(name + suffix)
    run("graft", "old" + suffix, "--into", "new" + suffix, "-o", "out" + suffix, *flags)
    if "weights" not in suffix:
        return keras.saving.load_model("out" + suffix)
    new.load_weights("out" + suffix)
    return new


@pytest.mark.parametrize(
    "design",
    [{}, {"named": False}, {"join": "ops"}, {"join": "rows"}, {"join": "columns"}],
    ids=str,
)
def test_a_feature_in_the_middle_keeps_the_outputs(design):
    raw = ["price"] if design.get("join", "ops") == "ops" else []
    old = click_model(["user", *raw, "item"], **design)
    new = click_model(["user", "city", *raw, "item"], **design)
    out = grafted(old, new, "--auto")
    np.testing.assert_allclose(outputs(out), outputs(old), atol=1e-5)


@pytest.mark.parametrize("named", [True, False])
def test_reordered_features_move_through_a_cross_layer(named):
    old = click_model(["user", "price", "item"], cross=True, named=named)
    new = click_model(["item", "user", "price"], cross=True, named=named)
    np.testing.assert_allclose(outputs(grafted(old, new)), outputs(old), atol=1e-5)


def wired(build, *names):
    """A model of the named inputs, whose last layer reads the parts that `build` gives."""
    keras.backend.clear_session()
    inputs = {
        name: keras.Input(DATA[name].shape[1:], dtype=DATA[name].dtype.name, name=name)
        for name in names
    }
    parts = build(*(inputs[name] for name in names))
    return randomised(keras.Model(inputs, layers.Dense(2)(layers.Concatenate()(parts))))


def table(ids, width=2, **options):
    return layers.Flatten()(layers.Embedding(9, width, **options)(ids))


REORDERED = {
    "functions": lambda x: [keras.ops.abs(x), keras.ops.square(x)],
    "slices": lambda x: [x[:, :1], x[:, 1:]],
    "differences": lambda x: [layers.Subtract()([x, 2 * x]), layers.Subtract()([2 * x, x])],
    "settings": lambda x: [layers.Rescaling(2)(x), layers.Rescaling(3)(x)],
}


@pytest.mark.parametrize("kind", REORDERED)
def test_features_of_one_input_are_told_apart(kind):
    old = wired(REORDERED[kind], "price")
    new = wired(lambda x: REORDERED[kind](x)[::-1], "price")
    np.testing.assert_allclose(outputs(grafted(old, new)), outputs(old), atol=1e-5)


@pytest.mark.parametrize("is_live", [False, True])
def test_unnamed_layers_go_by_their_inputs(is_live):
    def towers(*inputs):
        return [layers.Dense(3)(layers.Dense(3)(table(ids))) for ids in inputs]

    old, new = wired(towers, "user", "item"), wired(towers, "item", "user")
    if is_live:
        tg.restore(new, old)
    np.testing.assert_allclose(
        outputs(new if is_live else grafted(old, new)), outputs(old), atol=1e-5
    )


def test_a_live_target_shows_its_features():
    old, new = (
        click_model(["user", "price", "item"]),
        click_model(["price", "item", "city", "user"]),
    )
    old.save("old.keras")
    tg.restore(new, "old.keras", auto=True)
    np.testing.assert_allclose(outputs(new), outputs(old), atol=1e-5)


def test_the_wide_part_of_a_new_feature_starts_at_zero():
    def wide_and_deep(names, raw):
        keras.backend.clear_session()
        ids = {name: keras.Input((1,), dtype="int32", name=name) for name in names}
        numbers = {name: keras.Input((1,), name=name) for name in raw}
        deep = [table(each, name=f"{name}_emb") for name, each in ids.items()]
        logit = layers.Dense(1)(layers.Concatenate()([*deep, *numbers.values()]))
        wide = [table(each, 1, name=f"{name}_lin") for name, each in ids.items()]
        return randomised(keras.Model(ids | numbers, layers.Add()([logit, *wide])))

    old, new = wide_and_deep(["user", "item"], []), wide_and_deep(["user", "city", "item"], ["age"])
    np.testing.assert_allclose(outputs(grafted(old, new, "--auto")), outputs(old), atol=1e-5)


def test_a_new_factor_of_a_product_is_a_choice():
    def product(*inputs):
        tables = [table(ids, name=f"{ids.name}_emb") for ids in inputs]
        return [tables[0], layers.Multiply()(tables)]

    wired(product, "user", "item").save("old.keras")
    wired(product, "user", "item", "city").save("new.keras")
    report = run_json("graft", "old.keras", "--into", "new.keras", "--auto", code=1)
    assert report["suggestions"] == []
    assert any("multiplied" in choice["question"] for choice in report["choices"])


@pytest.mark.parametrize(
    "parts",
    [
        lambda new, ids: [table(layers.Hashing(9, salt=7 if new else None)(ids))],
        lambda new, ids: [layers.Dense(2, "tanh" if new else "relu")(table(ids))],
    ],
    ids=["salt", "activation"],
)
def test_a_changed_setting_is_a_check(parts):
    wired(lambda ids: parts(False, ids), "user").save("old.keras")
    wired(lambda ids: parts(True, ids), "user").save("new.keras")
    assert list(checks_of("old.keras", "new.keras")) == ["setting"]


def test_reordered_tables_in_weights_alone_are_a_check():
    for name, order in [("old", ["user", "item", "price"]), ("new", ["item", "user", "price"])]:
        click_model(order).save_weights(f"{name}.weights.h5")
    assert "features" in checks_of("old.weights.h5", "new.weights.h5")


def test_weights_alone_do_not_show_the_order_of_features():
    old, new = click_model(["user", "item"]), click_model(["user", "city", "item"])
    old.save_weights("old.weights.h5")
    new.save_weights("new.weights.h5")
    run("graft", "old.weights.h5", "--into", "new.weights.h5", "--auto", code=1)
    follow_advice("old.weights.h5", "new.weights.h5", "out.weights.h5", choose=option("--features"))
    new.load_weights("out.weights.h5")
    np.testing.assert_allclose(outputs(new), outputs(old), atol=1e-5)


@pytest.mark.parametrize("how", ["listed", "adapted", "one_hot"])
def test_rows_follow_the_tokens_of_a_lookup(how):
    def model(words):
        word = keras.Input((1,), dtype="string", name="word")
        mode = "one_hot" if how == "one_hot" else "int"
        lookup = layers.StringLookup(
            vocabulary=None if how == "adapted" else words, output_mode=mode
        )
        if how == "adapted":
            lookup.adapt([each for i, each in enumerate(words) for _ in range(9 - i)])
        x = lookup(word) if how == "one_hot" else layers.Embedding(len(words) + 2, 3)(lookup(word))
        return randomised(keras.Model(word, layers.Dense(2)(layers.Flatten()(x))))

    old, words = model(["a", "b", "c"]), tf.constant([["a"], ["b"], ["c"], ["never"]])
    out = grafted(old, model(["c", "new", "a", "b"]))
    np.testing.assert_allclose(out(words), old(words), atol=1e-6)


def test_a_vocabulary_that_was_saved_on_windows():
    word, lookup = keras.Input((1,), dtype="string"), layers.StringLookup()
    lookup.adapt(["a", "a", "b"])
    keras.Model(word, layers.Embedding(3, 2)(lookup(word))).save("m.keras")
    zipfile.ZipFile("m.keras").extractall("m")
    expected = listing("m")
    assert expected["layers/embedding/vars/0"]["facts"]["axes"][0]["keys"][1:] == ["a", "b"]
    asset = next(Path("m").rglob("vocabulary.txt"))
    asset.write_bytes(asset.read_bytes().replace(b"\n", b"\r\n"))
    assert listing("m") == expected


def sequence_model():
    x = tokens = keras.Input((5,), dtype="int32")
    x = layers.Embedding(9, 6, name="words")(x)
    x = layers.MultiHeadAttention(2, 3)(x, x)
    x = layers.Bidirectional(layers.GRU(3, return_sequences=True))(layers.LayerNormalization()(x))
    x = layers.SeparableConv1D(6, 2)(layers.PReLU()(x))
    return randomised(keras.Model(tokens, layers.Dense(6)(layers.Dense(6)(x))))


TOKENS = RNG.integers(0, 9, (4, 5))


def test_labels_are_the_paths_of_keras_variables():
    model = sequence_model()
    model.save_weights("m.weights.h5")
    checkpoint = tg.open("m.weights.h5")
    labels = {v["facts"]["label"]: k for k, v in listing("m.weights.h5").items()}
    assert sorted(labels) == sorted(variable.path for variable in model.weights)
    for variable in model.weights:
        np.testing.assert_array_equal(checkpoint[labels[variable.path]][...], variable.numpy())


@pytest.mark.parametrize("suffix", [".keras", ".weights.h5", ".h5"])
def test_a_twin_with_other_serial_numbers(suffix):
    old = sequence_model()
    out = grafted(old, sequence_model(), suffix=suffix)
    np.testing.assert_array_equal(out(TOKENS), old(TOKENS))


def stack(*widths, **options):
    dense = [layers.Dense(width, "tanh", **options) for width in widths]
    return randomised(keras.Sequential([keras.Input((2,)), *dense]))


@pytest.mark.parametrize("build", [sequence_model, lambda: stack(4, 4, 4)])
def test_between_files_and_live_models(build):
    old, new, other = build(), build(), build()
    old.save("old.keras")
    tg.restore(new, "old.keras")
    other.save_weights("other.weights.h5")
    tg.graft(old, "other.weights.h5").save("out.weights.h5")
    other.load_weights("out.weights.h5")
    for model in new, other:
        np.testing.assert_equal(model.get_weights(), old.get_weights())


def test_into_and_out_of_torch():
    old = keras.Sequential(
        [keras.Input((2,)), layers.Dense(4, name="up"), layers.Dense(4, name="mix")]
    )
    randomised(old).save("old.keras")
    module = torch.nn.ModuleDict({"mix": torch.nn.Linear(4, 4), "up": torch.nn.Linear(2, 4)})
    torch.save(module.state_dict(), "new.pt")
    run("graft", "old.keras", "--into", "new.pt", "-o", "out.pt", "--auto")
    module.load_state_dict(torch.load("out.pt"))
    expected = np.asarray(old(DATA["price"]))
    np.testing.assert_allclose(
        module.mix(module.up(torch.tensor(DATA["price"]))).detach(), expected, atol=1e-5
    )
    randomised(old).save("new.keras")
    run("graft", "out.pt", "--into", "new.keras", "-o", "back.keras", "--auto")
    np.testing.assert_allclose(
        keras.saving.load_model("back.keras")(DATA["price"]), expected, atol=1e-5
    )


def stepped(model, optimizer):
    """Gives each slot values of its own, without the cost of tracing a training step."""
    model.compile(optimizer, "mse")
    optimizer.build(model.trainable_variables)
    for variable in optimizer.variables[2:]:
        variable.assign(RNG.uniform(0.1, 1, variable.shape))
    optimizer.iterations.assign(7)
    return model


def slot_owners(path):
    tensors = listing(path)
    slots = [tensor for tensor in tensors.values() if tensor["role"] == "slot"]
    return [
        tensors[each["variable"]]["facts"]["label"] if "variable" in each else None
        for each in slots
    ]


@pytest.mark.parametrize(
    "make",
    [
        lambda: keras.optimizers.Adam(),
        lambda: keras.optimizers.AdamW(amsgrad=True, use_ema=True),
        lambda: keras.optimizers.Nadam(keras.optimizers.schedules.CosineDecay(0.1, 9)),
        lambda: keras.optimizers.RMSprop(momentum=0.9),
        lambda: keras.optimizers.SGD(momentum=0.9),
        lambda: keras.optimizers.Adagrad(name="mine"),
    ],
)
def test_each_slot_is_known_by_its_weight(make):
    model = sequence_model()
    model.get_layer("words").trainable = False
    stepped(model, make()).save_weights("m.weights.h5")
    slots = [variable.name for variable in model.optimizer.variables if variable.shape != ()]
    owners = slot_owners("m.weights.h5")
    assert len(owners) == len(slots)
    assert all(
        slot.startswith(owner.replace("/", "_") + "_")
        for slot, owner in zip(slots, owners, strict=True)
    )


def test_slots_follow_their_weights():
    old = stepped(click_model(["user", "item"]), keras.optimizers.Adam(0.5))
    new = click_model(["item", "city", "user"])
    new.compile(keras.optimizers.Adam(0.25), "mse")
    new.optimizer.build(new.trainable_variables)
    out = grafted(old, new, "--auto")
    before, after = ({v.name: v.numpy() for v in each.optimizer.variables} for each in (old, out))
    assert (after["iteration"], after["learning_rate"]) == (7, 0.25)
    for name in ["user_emb_embeddings_momentum", "item_emb_embeddings_velocity"]:
        np.testing.assert_array_equal(after[name], before[name])
    assert not after["city_emb_embeddings_momentum"].any()
    kernel = next(name for name in after if name.endswith("dense_kernel_velocity"))
    rows = before[kernel]
    np.testing.assert_array_equal(after[kernel], np.concatenate([rows[4:], 0 * rows[:4], rows[:4]]))


@pytest.mark.parametrize("suffix", [".keras", ".weights.h5"])
def test_a_table_that_was_frozen_takes_no_other_s_slots(suffix):
    old, new = click_model(["user", "item"]), click_model(["user", "item"])
    old.get_layer("user_emb").trainable = new.get_layer("item_emb").trainable = False
    stepped(old, keras.optimizers.Adam())
    new.compile("adam", "mse")
    new.optimizer.build(new.trainable_variables)
    slots = {v.name: v.numpy() for v in grafted(old, new, suffix=suffix).optimizer.variables}
    assert not slots["user_emb_embeddings_momentum"].any()
    assert slots["batch_normalization_gamma_momentum"].all()


def test_a_resumed_run_takes_the_same_next_step():
    def compiled(rate):
        model = stack(3, 3)
        model.compile(keras.optimizers.Adam(rate), "mse", run_eagerly=True)
        return model

    batch = DATA["price"], np.ones((16, 3))
    old, new = compiled(0.5), compiled(0.25)
    old.train_on_batch(*batch)
    old.save("old.keras")
    new.save("new.keras")
    assert checks_of("old.keras", "new.keras", "--resume") == {"optimizer": []}
    new.optimizer.build(new.trainable_variables)
    out = grafted(old, new, "--resume", suffix=".weights.h5")
    for model in old, out:
        model.train_on_batch(*batch)
    np.testing.assert_equal(out.get_weights(), old.get_weights())


class Towers(keras.Model):
    """Keras saves attributes in the order of their names, and trains them in this one."""

    def __init__(self, users):
        super().__init__()
        self.b_user, self.a_item = layers.Embedding(users, 4), layers.Embedding(9, 4)
        self(DATA["user"])

    def call(self, ids):
        return self.b_user(ids) * self.a_item(ids)


def test_slots_of_attributes_with_one_shape_are_never_guessed():
    old = stepped(Towers(9), keras.optimizers.Adam())
    out = grafted(old, stepped(Towers(9), keras.optimizers.Adam()), suffix=".weights.h5")
    assert slot_owners("old.weights.h5") == [None] * 4
    np.testing.assert_equal(*([v.numpy() for v in each.optimizer.variables] for each in (old, out)))
    stepped(Towers(12), keras.optimizers.Adam()).save_weights("grown.weights.h5")
    report = run_json(
        "graft", "old.weights.h5", "--into", "grown.weights.h5", "--resize", "b_user/*"
    )
    assert {t["status"] for t in report["tensors"] if t["name"].startswith("optimizer")} == {"kept"}


def test_shards():
    old, new = stack(40, 40, 40), stack(40, 40, 40)
    old.save_weights("old.weights.json", max_shard_size=7e-6)
    new.save_weights("new.weights.json", max_shard_size=9e-6)
    assert listing("old_00001.weights.h5") == listing("old.weights.json")
    run("graft", "old.weights.json", "--into", "new.weights.json", "-o", "out.weights.json")
    new.load_weights("out.weights.json")
    np.testing.assert_equal(new.get_weights(), old.get_weights())
    os.remove("old_00001.weights.h5")
    assert "old_00001.weights.h5: this shard is missing" in error_of("ls", "old.weights.json")


def test_folders_archives_and_weights_are_one_model():
    old, new = stack(3, dtype="bfloat16"), stack(3)
    old.save("old", zipped=False)
    new.save("new", zipped=False)
    with zipfile.ZipFile("new.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in sorted(os.listdir("new")):
            archive.write(f"new/{name}", name)
    expected = [weight.astype("f4") for weight in old.get_weights()]
    for target, output in [("new", "a/"), ("new", "b.keras"), ("new.keras", "c.keras")]:
        run("graft", "old", "--into", target, "-o", output)
        np.testing.assert_equal(keras.saving.load_model(output).get_weights(), expected)
    assert zipfile.ZipFile("c.keras").testzip() is None
    run("graft", "old", "--into", "new.keras", "-o", "d.weights.h5")
    new.load_weights("d.weights.h5")
    np.testing.assert_equal(new.get_weights(), expected)


def test_an_output_that_keras_could_not_load_is_refused():
    model = stack(3)
    model.save_weights("m.weights.h5")
    model.save("m.keras")
    for output in ["out.keras", "out.h5", "out.weights.json"]:
        assert "End the name with .weights.h5" in error_of(
            "graft", "m.keras", "--into", "m.weights.h5", "-o", output
        )
    assert "is gone" in error_of("convert", "m.keras", "out.keras", "--drop", "*/bias")
    run("convert", "m.keras", "m.safetensors")
    assert "--into" in error_of("convert", "m.safetensors", "out.keras")


def test_the_config_names_the_layers_of_an_older_archive():
    click_model(["user", "item"]).save("m", zipped=False)
    expected = listing("m")
    with h5py.File("m/model.weights.h5", "r+") as file:
        file.visititems(lambda _, item: item.attrs.clear())
    assert listing("m") == expected


KERAS_2 = """
import json, sys, numpy as np, tf_keras as keras
def model(rows):
    x = ids = keras.Input((3,), dtype="int32")
    x = keras.layers.LSTM(4)(keras.layers.Embedding(rows, 4, name="words")(x))
    inner = keras.Sequential([keras.layers.Dense(4), keras.layers.BatchNormalization()])
    model = keras.Model(ids, keras.layers.Dense(4)(inner(x)))
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    return model
ids, old, new = np.arange(6).reshape(2, 3), model(6), model(8)
for variable in old.optimizer.variables[1:]:
    variable.assign_add(np.random.rand(*variable.shape))
for suffix in [".h5", ".keras"]:
    old.save("old" + suffix), new.save("new" + suffix)
    print(json.dumps(suffix), flush=True)
    input()
    out = keras.models.load_model("out" + suffix)
    assert np.array_equal(out(ids), old(ids))
    assert np.array_equal(out.optimizer.variables[-1], old.optimizer.variables[-1])
"""


def test_keras_2():
    environment = os.environ | {"PYTHONPATH": str(Path(sys.prefix, "tf_keras"))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KERAS_2], env=environment, **pipes) as judge:
        for suffix in map(json.loads, judge.stdout):
            flags = ["-o", "out" + suffix, "--resize", "words/*"]
            run("graft", "old" + suffix, "--into", "new" + suffix, *flags)
            print(file=judge.stdin, flush=True)
    assert judge.returncode == 0
    assert Path("out.keras").exists()
