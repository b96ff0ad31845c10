"""What travels with the tables: string keys, vocabularies, dense weights and the step."""

import json
import os
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

import tensorgraft as tg
from support import tf_judge
from support.arrays import counting
from support.tiny_models import llama
from tensorgraft import embeddings

CITIES = ["paris", "(mask)", "são paulo", "oslo"]
v1 = tf.compat.v1


@pytest.fixture
def serve(server):
    """Exports a source under a prefix of its own, and returns its reader and its version."""
    prefixes = map(str, range(100))

    def export(source, **options):
        prefix = f"p{next(prefixes)}"
        embeddings.export(source, server.url, prefix=prefix, **options)
        reader = embeddings.Reader(server.url, prefix=prefix)
        return reader, embeddings.versions(server.url, prefix=prefix)[-1]

    return export


def test_string_keys_of_several_parts_are_joined(serve):
    parts = {"t_mht_1of3": [b"a", b"\xff"], "t_mht_2of3": [], "t_mht_3of3": [b"", b"long" * 99]}
    tensors = {f"{stem}-keys": np.array(keys, object) for stem, keys in parts.items()}
    for at, (stem, keys) in enumerate(parts.items()):
        tensors[f"{stem}-values"] = counting(2, 3, start=10 * at)[: len(keys)]
    tf_judge.save("model", tensors)
    rows, found = serve("model")[0].lookup("t", ["long" * 99, "a", "b", ""])
    assert list(found) == [True, True, False, True]
    first, last = tensors["t_mht_1of3-values"], tensors["t_mht_3of3-values"]
    np.testing.assert_array_equal(rows[found], [last[1], first[0], last[0]])
    with pytest.raises(tg.InvalidArgumentError, match="strings already"):
        serve("model", vocab={"t": ["a"]})


def lookup_model(*lookups, dtype="string"):
    inputs = [keras.Input((), dtype=dtype) for _ in lookups]
    table = keras.layers.Embedding(lookups[0].vocabulary_size() + 2, 3, name="city")
    return keras.Model(inputs, [table(one(x)) for one, x in zip(lookups, inputs, strict=True)])


@pytest.mark.parametrize("adapted", [False, True])
@pytest.mark.parametrize("mask", [None, "", "[PAD]"])
def test_a_keras_lookup_travels_with_its_table(serve, mask, adapted):
    lookup = keras.layers.StringLookup(vocabulary=None if adapted else CITIES, mask_token=mask)
    if adapted:
        lookup.adapt(CITIES)
    model = lookup_model(lookup)
    model.save("model.keras")
    tokens = [*CITIES, "rome", "", "[PAD]", "[UNK]"]
    for source in [model, "model.keras"]:
        rows, found = serve(source)[0].lookup("city/embeddings", tokens)
        np.testing.assert_array_equal(rows, model.get_layer("city")(lookup(tokens)))
        assert list(found) == [token in [*CITIES, mask] for token in tokens]


def test_a_given_token_may_have_a_line_break(serve):
    tokens = ["paris", "new\nyork", "oslo"]
    model = lookup_model(keras.layers.StringLookup(vocabulary=tokens))
    model.save("model.keras")
    for source in ["model.keras", model]:
        rows, found = serve(source)[0].lookup("city/embeddings", tokens)
        np.testing.assert_array_equal(rows, model(tf.constant(tokens)))
        assert found.all()


@pytest.mark.parametrize("spare_rows", [0, 2])
def test_an_adapted_token_with_a_line_break_stops_the_export(serve, spare_rows):
    tokens = ["paris", "new\nyork", "oslo"]
    word, lookup = keras.Input((), dtype="string"), keras.layers.StringLookup(name="lookup")
    lookup.adapt(tokens)
    table = keras.layers.Embedding(lookup.vocabulary_size() + spare_rows, 3, name="city")
    model = keras.Model(word, table(lookup(word)))
    model.save("model.keras")
    # The file has lost the vocabulary, for Keras too.
    reloaded = keras.saving.load_model("model.keras").get_layer("lookup")
    assert reloaded.get_vocabulary() != lookup.get_vocabulary()

    Path("tokens.json").write_text(json.dumps(lookup.get_vocabulary()))
    reader, _ = serve("model.keras", vocab={"city/embeddings": "tokens.json"}, vocab_offset=0)
    np.testing.assert_array_equal(
        reader.lookup("city/embeddings", tokens).rows, model(tf.constant(tokens))
    )
    assert not serve("model.keras", accept="vocabulary")[0].tables[0].has_vocabulary
    for source in ["model.keras", model]:
        with pytest.raises(tg.CheckError, match="line break"):
            serve(source)


def test_unknown_integers_in_several_buckets_have_no_row(serve):
    lookup = keras.layers.IntegerLookup(vocabulary=[40, -2], num_oov_indices=2, mask_token=0)
    model = lookup_model(lookup, dtype="int64")
    rows, found = serve(model)[0].lookup("city/embeddings", ["40", "-2", "0", "7"])
    np.testing.assert_array_equal(rows[:3], model.get_layer("city")(lookup([40, -2, 0])))
    assert not found[3] and not rows[3].any()


def test_a_table_behind_two_vocabularies_has_none(serve):
    lookups = [keras.layers.StringLookup(vocabulary=each) for each in (CITIES, CITIES[::-1])]
    with pytest.raises(tg.Error):
        serve(lookup_model(*lookups))[0].lookup("city/embeddings", ["oslo"])


@pytest.mark.parametrize("unknown", [{}, {"default_value": 2}, {"num_oov_buckets": 1}])
def test_a_feature_columns_list_travels_with_its_table(serve, unknown):
    tokens = [*CITIES, "rome"]
    with tf.Graph().as_default(), v1.Session() as session:
        ids = v1.feature_column.categorical_column_with_vocabulary_list("city", CITIES, **unknown)
        fed = v1.placeholder(tf.string, [None, 1])
        column = v1.feature_column.embedding_column(ids, 3)
        output = v1.feature_column.input_layer({"city": fed}, [column])
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(output))
        session.run([v1.global_variables_initializer(), v1.tables_initializer()])
        v1.train.Saver().save(session, "./model")
        expected = session.run(output, {fed: np.array(tokens)[:, None]})
    rows, found = serve("model")[0].lookup("input_layer/city_embedding", tokens)
    np.testing.assert_array_equal(rows, expected)
    assert list(found) == [True] * 4 + [False]


def test_a_vocabulary_may_be_a_file_a_list_or_a_dict(serve):
    table = {"emb.weight": counting(4, 2)}
    Path("list.txt").write_text("\r\n".join(CITIES), encoding="utf-8-sig")
    Path("ids.csv").write_text("token,row\noslo,3\nparis,0\n")
    for vocabulary in [
        Path("list.txt"),
        "ids.csv",
        CITIES,
        np.array(CITIES),
        {"oslo": 3, "paris": 0},
    ]:
        rows, found = serve(table, vocab={"emb*": vocabulary})[0].lookup(
            "emb.weight", ["oslo", "paris", "x"]
        )
        np.testing.assert_array_equal(rows[:2], table["emb.weight"][[3, 0]])
        assert list(found) == [True, True, False]


def test_a_vocabulary_in_another_encoding_is_refused(serve):
    Path("list.txt").write_text("\n".join(CITIES), encoding="cp1252")
    with pytest.raises(tg.InvalidArgumentError, match="Save it as UTF-8"):
        serve({"emb.weight": counting(4, 2)}, vocab={"*": "list.txt"})


def test_spare_rows_need_an_offset(serve):
    table = {"emb.weight": counting(6, 2)}
    with pytest.raises(tg.CheckError, match=r"--vocab-offset emb\.weight=1"):
        serve(table, vocab={"*": CITIES})
    rows, _ = serve(table, vocab={"*": CITIES}, vocab_offset=2)[0].lookup("emb.weight", CITIES)
    np.testing.assert_array_equal(rows, table["emb.weight"][2:])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"vocab": {"*": [*CITIES, "rome"]}}, "has 4 rows, but its vocabulary needs 5"),
        ({"vocab": {"*": {"a": -1}}}, "which is no row"),
        ({"vocab": {"*": list("abca")}}, "has the token 'a' twice"),
        ({"vocab": {"*": []}}, "no tokens"),
        ({"vocab": {"fc*": CITIES}}, "matches no table of this export"),
        ({"vocab": {"*": CITIES}, "vocab_offset": 1}, "only 0 rows more"),
        ({"vocab_offset": 1}, "needs a --vocab"),
        ({"dense": "fx*"}, "--dense"),
        ({"dense": "emb*"}, "matches only tables"),
    ],
)
def test_a_selection_that_does_not_fit_is_refused(serve, options, cause):
    with pytest.raises(tg.Error, match=cause):
        serve({"emb.weight": counting(4, 2), "fc.weight": counting(4, 2)}, **options)


def test_a_key_value_table_takes_tokens_with_any_ids(serve):
    ids = {"paris": 2**62 + 1, "oslo": -5}
    table = {"t-keys": np.array([-5, 7, 2**62 + 1]), "t-values": counting(3, 2)}
    Path("ids.json").write_text(json.dumps(ids))
    Path("ids.csv").write_text("token,id\n" + "".join(f"{k},{v}\n" for k, v in ids.items()))
    for vocabulary in [ids, "ids.json", "ids.csv"]:
        rows, _ = serve(table, vocab={"t": vocabulary})[0].lookup("t", list(ids))
        np.testing.assert_array_equal(rows, table["t-values"][[2, 0]])
    with pytest.raises(tg.CheckError, match="does not give the tokens' ids"):
        serve(table, vocab={"t": list(ids)})


def test_the_dense_weights_of_torch_complete_the_model(serve):
    layers = {"emb": nn.Embedding(5, 2), "norm": nn.BatchNorm1d(2), "head": nn.Linear(2, 5)}
    model = nn.ModuleDict(layers)
    model["head"].weight = model["emb"].weight
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        sum(each.sum() for each in model.parameters()).backward(), optimizer.step()
    state = {"state_dict": model.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save(state | {"rng": torch.get_rng_state(), "epoch": 1}, "last.pt")
    reader, version = serve("last.pt", dense="*")
    dense = {name.removeprefix("state_dict."): value for name, value in reader.dense().items()}
    assert dense.keys() == model.state_dict().keys() - {"emb.weight", "head.weight"}
    for name, value in dense.items():
        np.testing.assert_array_equal(value, model.state_dict()[name])
    assert (version.source, version.step) == (os.path.abspath("last.pt"), 3)
    assert list(serve(model, dense="head.weight")[0].dense()) == ["head.weight"]


def test_the_dense_weights_of_keras_have_their_labels(serve):
    ids = keras.Input((), dtype="int32")
    hidden = keras.layers.Dropout(0.1)(keras.layers.Embedding(5, 3, name="user")(ids))
    model = keras.Model(ids, keras.layers.Dense(2, name="score")(hidden))
    model.compile("adam", "mse", metrics=["mae"])
    model.fit(np.arange(5), np.ones((5, 2)), batch_size=1, verbose=0)
    model.save("m.keras"), model.save("m.h5"), tf.train.Checkpoint(model=model).save("./ckpt")
    for source in ["m.keras", "m.h5", "ckpt-1"]:
        reader, version = serve(source, dense="*")
        assert sorted(reader.dense()) == ["score/bias", "score/kernel"], source
        np.testing.assert_array_equal(reader.dense()["score/kernel"], model.layers[-1].kernel)
        assert version.step == 5, source


def test_the_dense_weights_of_a_graph_leave_out_what_only_training_needs(serve):
    names = ["t/embedding_weights", "dnn/kernel"]
    names += [f"{name}/{slot}" for name in names for slot in ["Adam", "ExponentialMovingAverage"]]
    tensors = {name: counting(2, 2) for name in [*names, "t/embedding_weights/Unheard"]}
    tensors |= {"kv-keys": np.arange(2), "kv-values": counting(2, 2), "kv-freqs": np.arange(2)}
    tf_judge.save("model.ckpt-9", tensors | {"global_step": np.int64(7)})
    reader, version = serve("model.ckpt-9", table="t", dense="*")
    assert (list(reader.dense()), version.step) == (["dnn/kernel"], 7)
    reader, _ = serve("model.ckpt-9", dense="dnn/*Average")
    assert list(reader.dense()) == ["dnn/kernel/ExponentialMovingAverage"]


def test_a_dense_weight_needs_its_scale(serve):
    codes = torch.ones(4, 4).to(torch.float8_e4m3fn)
    state = {"emb.weight": torch.rand(3, 4), "fc.weight": codes, "fc.weight_scale": torch.ones(1)}
    with pytest.raises(tg.CheckError, match="weight_scale"):
        serve(state, dense="*.weight")
    assert len(serve(state, dense="*")[0].dense()) == 2


@pytest.mark.parametrize(
    ("path", "values", "step"),
    [
        ("step_40.pt", {}, 40),
        ("step_40.pt", {"global_step": 7, "epoch": 2}, 7),
        ("run/global_step12/model.pt", {}, 12),
        ("epoch=3-step=500.ckpt", {}, 500),
        ("checkpoint-3.pt", {}, None),
        ("epoch_3.pt", {"epoch": 3}, None),
    ],
)
def test_only_a_number_that_is_surely_the_step_is_recorded(serve, path, values, step):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    torch.save({"emb.weight": torch.rand(3, 2)} | values, path)
    assert serve(path)[1].step == step


def test_the_trainers_state_has_the_step(serve):
    llama("checkpoint-5")
    assert serve("checkpoint-5")[1].step == 5
    Path("checkpoint-5/trainer_state.json").write_text('{"global_step": 6}')
    assert serve("checkpoint-5")[1].step == 6
