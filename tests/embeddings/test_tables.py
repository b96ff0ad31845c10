"""Which tables a checkpoint has, judged through their export to .npy files."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import torch

from support import tf_judge
from support.arrays import assert_same, counting
from support.command import run
from support.exports import (
    USERS,
    WEIGHTS,
    checks_of,
    export,
    export_by_choice,
    exported,
    failure_of,
    save_users,
    tables_in,
)
from support.tables import masked_crc


def key_values(stem, keys, dtype=np.int64):
    values = np.outer(keys, [1, 2]).astype(np.float32)
    return {f"{stem}-keys": np.array(keys, dtype), f"{stem}-values": values}


def test_a_trained_model_has_its_tables_and_none_of_their_slots():
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        users = v1.get_variable(WEIGHTS, [11, 4], partitioner=v1.fixed_size_partitioner(3))
        items = v1.get_variable("input_layer/item_embedding/embedding_weights", [5, 4])
        kernel = v1.get_variable("dnn/kernel", [4, 1])
        loss = sum(tf.reduce_sum(v1.nn.embedding_lookup(t, [1]) @ kernel) for t in [users, items])
        v1.train.AdamOptimizer().minimize(loss)
        v1.train.ExponentialMovingAverage(0.9).apply(v1.trainable_variables())
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, "./model")
    found = tables_in("model")
    assert [(t["id"], name, t["rows"], t["dim"], t["parts"]) for name, t in found.items()] == [
        (0, "input_layer/item_embedding", 5, 4, 1),
        (1, USERS, 11, 4, 3),
    ]
    assert list(tables_in("model", "--table", "*")) == ["dnn/kernel", *found]
    assert "optimizer state" in failure_of("ls", "model", "--table", f"{WEIGHTS}/Adam")
    average = f"{WEIGHTS}/ExponentialMovingAverage"
    assert list(tables_in("model", "--table", average)) == [average]


def test_parts_join_in_numeric_order():
    rows = counting(24, 2)
    tf_judge.save("model", {f"{WEIGHTS}/part_{n}": rows[2 * n : 2 * n + 2] for n in range(12)})
    ids, found = exported("model")[USERS]
    assert_same({"ids": ids, "rows": found}, {"ids": np.arange(24), "rows": rows})


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        (["part_0", "part_2"], "part_1"),
        (["part_1"], "part_0"),
        (["part_0", "part_0/Adam", "part_1/Adam"], "part_1"),
    ],
)
def test_a_missing_part_is_named(names, missing):
    tf_judge.save("model", {f"{WEIGHTS}/{name}": counting(2, 2) for name in names})
    assert f"missing: there is no tensor '{WEIGHTS}/{missing}'" in failure_of("ls", "model")


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({f"{WEIGHTS}/part_0": counting(2, 2), f"{WEIGHTS}/part_1": counting(2, 3)}, "one dtype"),
        ({WEIGHTS: counting(2, 2), f"{WEIGHTS}/part_0": counting(2, 2)}, "the same part"),
        (key_values("t_mht_1of2", [1]), "no tensor 't_mht_2of2-keys'"),
        ({"t-values": counting(2, 2)}, "no tensor 't-keys'"),
        ({"t-keys": np.arange(3), "t-values": counting(2, 2)}, "has shape [3]"),
        ({"t-keys": np.array([0.5]), "t-values": counting(1, 2)}, "keys are float64"),
    ],
)
def test_parts_that_do_not_fit_are_refused(tensors, cause):
    tf_judge.save("model", tensors)
    assert cause in failure_of("ls", "model")


@pytest.mark.parametrize("strategy", ["div", "mod"])
@pytest.mark.parametrize(("rows", "parts"), [(5, 2), (12, 4), (5003, 7)])
@pytest.mark.parametrize("sliced", [True, False])
def test_ids_agree_with_tensorflows_lookup(strategy, rows, parts, sliced):
    values = counting(rows, 3)
    shards = np.array_split(values, parts)
    named = {f"{WEIGHTS}/part_{n}": shard for n, shard in enumerate(shards)}
    tf_judge.save("model", {WEIGHTS: tf_judge.by_rows(values, parts)} if sliced else named)
    flags = ["--partition-strategy", strategy, "--cast", "f64", "--max-memory", "64KiB"]
    ids, found = exported("model", *flags)[USERS]
    expected = tf.compat.v1.nn.embedding_lookup(shards, ids, partition_strategy=strategy)
    np.testing.assert_array_equal(found, expected.numpy().astype(np.float64), strict=True)


def test_mod_refuses_parts_that_it_cannot_have_made():
    tf_judge.save("model", {WEIGHTS: tf_judge.Sliced(counting(5, 2), ["0,1:-", "1,4:-"])})
    assert "part 0 has 1 rows" in failure_of("ls", "model", "--partition-strategy", "mod")


def save_with_lookup(prefix, strategies):
    """Saves a graph with a table in three parts for each name. Returns the rows by id."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        ids, rows = v1.placeholder(tf.int64, [None]), {}
        for name, strategy in strategies.items():
            table = v1.get_variable(name, [11, 2], partitioner=v1.fixed_size_partitioner(3))
            rows[name] = v1.nn.embedding_lookup(table, ids, partition_strategy=strategy)
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, f"./{prefix}")
        return session.run(rows, {ids: np.arange(11)})


@pytest.mark.parametrize("flags", [[], ["--partition-strategy", "div"]])
def test_the_graph_says_how_ids_lie(flags):
    expected = save_with_lookup("model", {WEIGHTS: "mod", "items": "div", "tags": "mod"})
    expected[USERS] = expected.pop(WEIGHTS)
    run("convert", "model", "joined.safetensors")
    for path in ["model", "joined.safetensors"]:
        found = exported(path, "--table", "*", *flags)
        assert_same({name: rows for name, (_, rows) in found.items()}, expected)


def test_without_a_graph_only_a_feature_columns_table_is_taken_for_div():
    expected = save_with_lookup("model", {WEIGHTS: "div", "tags": "mod"})
    Path("model.meta").unlink()
    assert checks_of("model", "out", "--table", "*") == [("partitions", ["tags"])]
    export_by_choice("model", "out", "--table", "*", option=1)
    np.testing.assert_array_equal(np.load("out/0.rows.npy"), expected[WEIGHTS])
    np.testing.assert_array_equal(np.load("out/1.rows.npy"), expected["tags"])
    assert "matches no table" in failure_of("ls", "model", "--partition-strategy", "tugs=mod")


def test_parts_that_a_graph_looks_up_one_by_one_need_a_strategy():
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        parts = [v1.get_variable(f"{WEIGHTS}/part_{n}", [3, 2]) for n in range(2)]
        ids = v1.placeholder(tf.int64, [None])
        rows = v1.nn.embedding_lookup(parts, ids)
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, "./model")
        expected = session.run(rows, {ids: np.arange(6)})
    export_by_choice("model", "out", option=1)
    np.testing.assert_array_equal(np.load("out/0.rows.npy"), expected)


def test_verify_asks_the_graph_too(server):
    save_with_lookup("model", {WEIGHTS: "mod"})
    Path("model.meta").rename("graph")
    export("model", server.url)
    Path("graph").rename("model.meta")
    assert "lie by mod" in run("embeddings", "verify", "model", server.url, code=1).stdout
    export("model", server.url)
    run("embeddings", "verify", "model", server.url)


def test_mod_needs_the_parts_that_a_conversion_has_joined():
    shards = np.array_split(counting(5, 2), 2)
    tf_judge.save("model", {WEIGHTS: counting(5, 2)})
    assert checks_of("model", "out", "--partition-strategy", "mod") == [("partitions", [USERS])]
    _, rows = exported("model", "--repartition", WEIGHTS, 1, "mod:2", "div")[USERS]
    np.testing.assert_array_equal(rows, tf.compat.v1.nn.embedding_lookup(shards, np.arange(5)))


def test_a_small_table_may_be_whole_beside_those_in_parts():
    tensors = {WEIGHTS: tf_judge.by_rows(counting(5, 2), 2), "s/embedding_weights": counting(2, 2)}
    tf_judge.save("model", tensors)
    _, rows = exported("model", "--partition-strategy", "mod")["s"]
    np.testing.assert_array_equal(rows, counting(2, 2))


def test_deeprec_tables():
    tensors = {f"{WEIGHTS}/part_0-versions": np.zeros(0, np.int64)}
    tensors |= {f"{WEIGHTS}/part_0-keys_filtered": np.array([99])}
    for part, keys in enumerate([[1000, -4], [], [2**40, 7, 3]]):
        for slot in ["", "/Adam", "/Unheard"]:
            tensors |= key_values(f"{WEIGHTS}/part_{part}{slot}", keys)
    tensors |= key_values("var", [5, -6], np.int32) | key_values("var/Adagrad", [5, -6])
    tf_judge.save("model", tensors)
    found = exported("model")
    assert {name: list(ids) for name, (ids, _) in found.items()} == {
        USERS: [1000, -4, 2**40, 7, 3],
        "var": [5, -6],
    }
    for ids, rows in found.values():
        np.testing.assert_array_equal(rows, np.outer(ids, [1, 2]))
    assert list(tables_in("model", "--table", "*")) == list(found)

    Path("model-var-emb_files").mkdir()
    assert "some of its rows are in" in failure_of("ls", "model")


def test_tfra_tables():
    stems = ["user/user", "user_age/user_age", "user/Own/m/user_Own_m", "train/user_Adam_v"]
    tensors = {"vocabulary-keys": np.array([b"a"], object), "vocabulary-values": np.array([1])}
    for stem in stems:
        for shard in range(1, 12):
            tensors |= key_values(f"{stem}_mht_{shard}of11", [shard])
    tf_judge.save("model", tensors)
    found = exported("model")
    assert list(found) == stems[:2]
    assert list(found["user/user"][0]) == list(range(1, 12))


def status_of(stem, keys):
    return key_values(stem, keys) | {f"{stem}-values": np.ones((len(keys), 1), np.int32)}


def test_tfras_slots_and_statuses_in_a_graph_are_no_tables():
    tables = ["rank/item/rank_item", "rank/user/rank_user"]
    slots = ["m/rank_user_m", "m_1/rank_item_m", "accum_update/rank_user_accum_update"]
    tensors = {}
    for shard in [1, 2]:
        for stem in [*tables, *slots, "own/rank_user_Mine_own"]:
            tensors |= key_values(f"{stem}_mht_{shard}of2", [shard])
        for kind in ["timestamp", "frequency"]:
            stem = f"rank/status/{kind}/rank_status_rank_user_{kind}"
            tensors |= status_of(f"{stem}_mht_{shard}of2", [shard])
    tf_judge.save("model", tensors)
    assert list(tables_in("model")) == list(tables_in("model", "--table", "*")) == tables


@pytest.mark.parametrize("optimizer", ["optimizer", "opt"])
def test_tfras_shards_in_tensorflow_2_are_one_table(optimizer):
    table = "layer_with_weights-0/params/tables_of_user-parameter"
    slot = "user-parameter.SDynamicEmbedding.Suser-shadow.Sm"
    status = "layer_with_weights-0/params/policy/tables_of_status.Suser-parameter.Stimestamp"
    tensors = {}
    for shard in range(11):
        for stem in [table, f"{optimizer}/{slot}/tables_of_{slot}"]:
            tensors |= key_values(f"{stem}/{shard}/.ATTRIBUTES/table", [shard])
        tensors |= status_of(f"{status}/{shard}/.ATTRIBUTES/table", [shard])
    tf_judge.save("model", tensors)
    [(name, (ids, rows))] = exported("model").items()
    assert (name, list(ids)) == (table, list(range(11)))
    np.testing.assert_array_equal(rows, np.outer(ids, [1, 2]))
    tf_judge.save("gap", {name: value for name, value in tensors.items() if "/3/" not in name})
    assert f"no tensor '{table}/3/.ATTRIBUTES/table-keys'" in failure_of("ls", "gap")


def test_tables_in_side_files_are_not_left_out_unseen():
    save_users("model", 5)
    Path("model-embedding").mkdir()
    assert checks_of("model", "out") == [("rows", [])]
    assert list(exported("model", "--table", USERS)) == [USERS]


def test_any_matrix_is_taken_on_request():
    model = torch.nn.ModuleDict({"shops": torch.nn.Embedding(9, 4), "out": torch.nn.Linear(4, 2)})
    torch.save(model.state_dict(), "model.pt")
    assert "--table shops.weight" in run("embeddings", "export", "model.pt", "out", code=1).stderr
    assert "Did you mean 'shops.weight'" in failure_of("ls", "model.pt", "--table", "shps.weight")
    assert "no matrix" in failure_of("ls", "model.pt", "--table", "out.bias")
    _, rows = exported("model.pt", "--table", "shops.*")["shops.weight"]
    np.testing.assert_array_equal(rows, model["shops"].weight.detach().numpy(), strict=True)


def test_a_compressed_source_is_read_in_order():
    rows = counting(20_000, 8)
    np.savez_compressed("model.npz", table=rows)
    found = exported("model.npz", "--table", "table", "--max-memory", "256KiB")
    np.testing.assert_array_equal(found["table"][1], rows)


def test_the_manifest_has_the_crc_of_ids_and_rows():
    tensors = key_values("t", np.arange(300) * 7)
    tf_judge.save("model", tensors)
    export("model", "out", "--max-memory", "8KiB")
    crc = json.loads(Path("out/manifest.json").read_text())["tables"][0]["crc32c"]
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
    assert masked == masked_crc(tensors["t-keys"].tobytes() + tensors["t-values"].tobytes())


def test_a_folder_is_replaced_only_by_force_and_keeps_other_files():
    tf_judge.save("two", {"a/embedding_weights": counting(2, 2), WEIGHTS: counting(3, 2)})
    save_users("one", 5)
    export("two", "out")
    Path("out/notes.txt").touch()
    assert "--force" in failure_of("export", "one", "out")
    export("one", "out", "--force")
    names = sorted(path.name for path in Path("out").iterdir())
    assert names == ["0.ids.npy", "0.rows.npy", "manifest.json", "notes.txt"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["out", "--cast", "bf16"], "cannot hold"),
        (["out", "--cast", "f16"], "too large for float16"),
        (["out", "--ttl", "60"], "not a folder"),
        (["localhost:6379"], "does not start with redis://"),
        (["redis:/localhost"], "does not start with redis://"),
    ],
)
def test_a_refused_export_leaves_no_folder(words, cause):
    save_users("in/model", 5, start=70_000)
    assert cause in failure_of("export", "in/model", *words)
    assert [path.name for path in Path().iterdir()] == ["in"]
