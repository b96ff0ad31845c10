"""What a daily job and its readers use: staging, repeats, status, following, pooling and tokens."""

import json
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.utils import prune

import tensorgraft as tg
from support import tf_judge
from support.arrays import counting
from support.command import run, run_json
from support.daily_tables import Trained, assert_reads
from support.exports import USERS, assert_live, export, failure_of, held_export, save_users, states
from tensorgraft import embeddings


def changes_of(server):
    return server.db.info()["rdb_changes_since_last_save"]


def test_a_staged_version_is_read_by_name_and_kept_until_it_is_promoted(server):
    old, new = save_users("old", 20), save_users("new", 20, start=5)
    export("old", server.url, "--version", "a")
    export("old", server.url, "--stage", "--version", "passed over")
    assert export("new", server.url, "--stage", "--version", "b")["outcome"] == "staged"
    assert [(v.staged, v.rejected) for v in embeddings.versions(server.url)][2] == (True, False)
    assert embeddings.prune(server.url, keep=0, dry_run=True) == ["passed over"]
    assert_live(server.db, "a", old)
    assert embeddings.Reader(server.url, "b").lookup(USERS, 3).rows.tolist() == new[3].tolist()
    for _ in range(2):
        assert run_json("embeddings", "promote", server.url) == {"version": "b"}
    assert_live(server.db, "b", new)
    assert embeddings.rollback(server.url) == "a"
    assert "not staged" in failure_of("promote", server.url)
    assert embeddings.versions(server.url)[2].rejected


def test_promote_checks_what_an_export_would(server):
    tables = {name: counting(4, 2) for name in ["a/embedding_weights", "b/embedding_weights"]}
    embeddings.export(tg.open(tables), server.url, version=1)
    embeddings.export(tg.open(tables), server.url, version=2, stage=True, table="a")
    embeddings.export(tg.open(tables), server.url, version=3)
    report = run_json("embeddings", "promote", server.url, code=1)
    assert [check["kind"] for check in report["checks"]] == ["run", "tables"]
    assert embeddings.promote(server.url, 2, accept=["run", "tables"]) == "2"
    embeddings.export(tg.open(tables), server.url, version=4, stage=True)
    server.db.delete("tg:4:1:3")
    assert "has lost 1" in failure_of("promote", server.url)
    assert server.db.get("tg:current") == b"2"


def test_a_dry_run_counts_and_checks_and_writes_nothing(server):
    table = Trained("keyed", 100)
    table.export(server.url, version="a")
    table.change(9)
    before = changes_of(server)
    done = table.export(server.url, delta=True, dry_run=True, ids_file="ids.txt")
    assert (done.outcome, done.version, done.base, done.rows_written) == ("planned", None, "a", 9)
    assert table.export("folder", dry_run=True).rows_written == 100
    table.rows[0] = np.nan
    with pytest.raises(tg.CheckError, match="NaN"):
        table.export(server.url, dry_run=True)
    assert changes_of(server) == before
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    "flags", [[], ["--version", "v"], ["--delta"], ["--ttl", "1h", "--verify"]]
)
def test_a_repeat_does_nothing(server, flags):
    save_users("model", 20)
    first = export("model", server.url, *flags)
    before = changes_of(server)
    again = export("model", server.url, *flags)
    assert again == first | {"outcome": "repeated", "rows_written": 0}
    assert changes_of(server) == before


def test_what_is_no_repeat(server):
    save_users("model", 20)
    save_users("other", 20, start=3)
    for path, *flags in [
        ["model"],
        ["model", "--force"],
        ["model", "--metadata", "run=2"],
        ["model", "--step", "5"],
        ["model", "--layout", "blocks"],
        ["model", "--cast", "bf16"],
        ["other"],
        ["model"],
    ]:
        assert export(path, server.url, *flags)["outcome"] == "exported"


def test_a_repeat_renews_a_version_that_would_expire_or_is_damaged(server):
    rows = save_users("model", 20)
    first = export("model", server.url, "--ttl", "1h")["version"]
    server.db.expire(f"tg:{first}:manifest", 1800)
    second = export("model", server.url, "--ttl", "1h", "--delta")["version"]
    server.db.delete(f"tg:{second}:0:7")
    third = export("model", server.url, "--ttl", "1h", "--delta")["version"]
    assert len({first, second, third}) == 3
    assert_live(server.db, third, rows)


def test_a_repeat_does_not_undo_a_rollback_but_promotes_what_is_staged(server):
    good = save_users("good", 20)
    save_users("bad", 20, start=3)
    export("good", server.url, "--version", "good")
    export("bad", server.url)
    embeddings.rollback(server.url)
    assert "was rolled back" in run("embeddings", "export", "bad", server.url).stderr
    assert_live(server.db, "good", good)

    rows = save_users("next", 20, start=9)
    name = export("next", server.url, "--stage")["version"]
    assert export("next", server.url, "--stage")["outcome"] == "repeated"
    assert_live(server.db, "good", good)
    export("next", server.url)
    assert_live(server.db, name, rows)


def test_status_wants_a_whole_fresh_version(server):
    def problems(*flags, code=1):
        return " ".join(run_json("embeddings", "status", server.url, *flags, code=code)["problems"])

    assert "no version is live" in problems()
    save_users("model", 20)
    export("model", server.url, "--version", "v")
    assert problems("--max-age", "1h", code=0) == ""
    assert "is live and whole" in run("embeddings", "status", server.url).stdout
    manifest = json.loads(server.db.get("tg:v:manifest")) | {"created": int(time.time()) - 7200}
    server.db.set("tg:v:manifest", json.dumps(manifest))
    assert "the limit is 1:00:00" in problems("--max-age", "1h")
    assert embeddings.status(server.url, max_age=8000)
    server.db.delete("tg:v:0:19")
    assert "has lost 1" in problems()
    server.db.delete("tg:v:manifest")
    assert "has expired" in problems()


@pytest.mark.parametrize("command", ["status", "promote", "prune", "rollback", "versions"])
def test_errors_are_json(server, command):
    server.kill()
    assert "cannot connect" in str(run_json("embeddings", command, server.url, code=2)["error"])


def test_a_version_records_where_it_came_from(server):
    tf_judge.save("model", {"t/embedding_weights": counting(2, 2), "global_step": np.int64(70)})
    export("model", server.url, "--metadata", "auc=0.8", "--metadata", "note=a=\x1b[31m")
    [version] = embeddings.versions(server.url)
    reader = embeddings.Reader(server.url)
    for one in [version, reader]:
        assert (one.source, one.step) == (str(Path("model").absolute()), 70)
        assert one.metadata == {"auc": "0.8", "note": "a=\x1b[31m"}
    listing = run("embeddings", "versions", server.url).stdout
    assert "step 70, auc=0.8" in listing
    assert "\x1b" not in listing
    assert "NAME=VALUE" in failure_of("export", "model", server.url, "--metadata", "auc")
    with pytest.raises(tg.Error, match=r"may have 64\.0 KiB"):
        embeddings.export("model", server.url, metadata={"log": "x" * 70_000})


def test_prune_spares_what_was_live_within_the_grace(server):
    table = Trained("dense", 5)
    for name in "abc":
        table.export(server.url, version=name)
    assert embeddings.prune(server.url, keep=1, grace=600) == []
    server.db.set("tg:a:replaced", int(time.time()) - 700)
    assert run_json("embeddings", "prune", server.url, "--keep", 1, "--grace", "10m") == {
        "removed": ["a"],
        "dry_run": False,
    }
    assert states(server.url) == {"b": "complete", "c": "live"}


def test_a_reader_follows_exports_rollbacks_and_prunes(server):
    table = Trained("keyed", 50)
    table.export(server.url, version="blue")
    reader, blue = embeddings.Reader(server.url, follow=True), table.expected()
    fixed = reader.snapshot()
    table.change(20)
    table.export(server.url, version="bad", delta=True)
    assert_reads(reader, table.expected())
    assert_reads(fixed, blue)
    embeddings.rollback(server.url)
    assert_reads(reader, blue)
    assert reader.version == "blue"

    # The name comes back with other rows and another table, all between two lookups.
    table.export(server.url, version="green")
    embeddings.prune(server.url, keep=1)
    tensors = table.tensors() | {"new/embedding_weights": counting(2, 2)}
    embeddings.export(tg.open(tensors), server.url, version="blue")
    assert reader.lookup("new", 1).rows.tolist() == [3, 4]
    assert_reads(reader, table.expected())
    with pytest.raises(tg.NotFoundError, match="no table 'nwe'"):
        reader.lookup("nwe", 1)
    with pytest.raises(ValueError, match="not both"):
        embeddings.Reader(server.url, "blue", follow=True)


class Ranker(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.items = torch.nn.EmbeddingBag(300, 8, mode="mean")
        self.top = torch.nn.Sequential(torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 1))
        self.register_buffer("mask", torch.rand(2, 0, 3) > 0.5)
        self.register_buffer("long", torch.rand(40_000))


def test_dense_tensors_switch_with_their_tables(server):
    model, served = Ranker(), Ranker().eval()
    embeddings.export(model, server.url, dense="*")
    reader = embeddings.Reader(server.url, follow=True)
    bags = torch.randint(300, (6, 4))
    for _ in range(2):
        model.train().top(model.items(bags)).square().sum().backward()
        torch.optim.SGD(model.parameters(), 0.5).step()
        name = embeddings.export(model, server.url, dense="*", delta=True).version
        embeddings.prune(server.url, keep=1)
        fixed = reader.snapshot()
        assert fixed.version == name
        loaded = served.load_state_dict(fixed.dense("torch"), strict=False)
        assert (loaded.missing_keys, loaded.unexpected_keys) == (["items.weight"], [])
        pooled = torch.from_numpy(fixed.pooled("items.weight", bags, "mean").rows)
        torch.testing.assert_close(served.top(pooled), model.eval().top(model.items(bags)))
    assert torch.equal(served.long, model.long)
    assert embeddings.verify(model, server.url)
    model.long[-1] = 5
    assert [name for name, _ in embeddings.verify(model, server.url).problems] == ["long"]
    with pytest.raises(tg.CheckError, match="has these dense tensors"):
        embeddings.export(model, server.url)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_pooling_agrees_with_torch(server, mode, dtype):
    weight = torch.randn(100, 5).to(dtype)
    embeddings.export({"emb.weight": weight}, server.url)
    reader = embeddings.Reader(server.url)
    ids, offsets = torch.randint(100, (30,)), torch.tensor([0, 4, 4, 29, 30])
    weights = torch.rand(30) if mode == "sum" else None
    expected = torch.nn.functional.embedding_bag(
        ids, weight.float(), offsets, mode=mode, per_sample_weights=weights
    )
    flat = reader.pooled("emb.weight", ids, mode, offsets=offsets, weights=weights)
    torch.testing.assert_close(torch.from_numpy(flat.rows), expected)
    assert flat.counts.tolist() == [4, 0, 25, 1, 0]
    cut = offsets[1:].tolist()
    ragged_weights = None if weights is None else weights.tensor_split(cut)
    ragged = reader.pooled("emb.weight", ids.tensor_split(cut), mode, weights=ragged_weights)
    np.testing.assert_array_equal(ragged.rows, flat.rows)


def test_pooling_leaves_out_unknown_ids_and_refuses_what_does_not_fit(server):
    embeddings.export({"emb.weight": counting(3, 2)}, server.url)
    reader = embeddings.Reader(server.url)
    rows, counts = reader.pooled("emb.weight", [[0, 9, 2], [9]], "mean", weights=[[3, 5, 1], [1]])
    assert (rows.tolist(), counts.tolist()) == ([[2, 3], [0, 0]], [2, 0])
    found = run_json("embeddings", "get", server.url, "emb.weight", 0, 2, "--pool", "sum")
    assert (found["values"], found["count"]) == ([6, 8], 2)
    for bags, options, cause in [
        ([0, 1], {}, "list of bags"),
        ([0, 1], {"offsets": [1]}, "start at 0"),
        ([0, 1], {"offsets": [0, 3]}, "at most 2"),
        ([0, 1], {"offsets": [0], "weights": []}, "one weight for each"),
        (np.zeros((2, 2, 2), int), {}, "flat list"),
        ([[0], [1]], {"weights": [[1, 1], []]}, "one weight for each"),
    ]:
        with pytest.raises(ValueError, match=cause):
            reader.pooled("emb.weight", bags, "sum", **options)


def test_any_bytes_can_be_a_key(server):
    keys = [b"", b"7", b"b0", b"a:b", b"\xff\0", "é".encode(), b"=", b"x" * 5000]
    rows = counting(len(keys), 2)
    tf_judge.save("model", {"t-keys": np.array(keys, object), "t-values": rows})
    export("model", server.url, "--version", "v")
    reader = embeddings.Reader(server.url)
    assert_reads(reader, (keys, rows, [True] * len(keys)))
    assert reader.lookup("t", [["é", "e"]]).found.tolist() == [[True, False]]
    assert run_json("embeddings", "get", server.url, "t", 7)["rows"][0]["values"] == [3, 4]
    for wrong in [[7], [7, "7"]]:
        with pytest.raises(ValueError, match="strings"):
            reader.lookup("t", wrong)
    run("embeddings", "verify", "model", server.url)
    export("model", server.url, "--version", "w")
    embeddings.prune(server.url, "v")
    assert server.db.keys("tg:v:*") == []
    assert "zero byte" in failure_of("export", "model", "folder")


def test_a_vocabulary_travels_with_its_table(server):
    source = {"emb.weight": counting(3, 2), "head.bias": counting(3)}
    embeddings.export(source, server.url, vocab={"emb*": ["a", "b", "c"]})
    reader = embeddings.Reader(server.url, follow=True)
    assert reader.lookup("emb.weight", ["c", "z"]).rows.tolist() == [[5, 6], [0, 0]]
    vocab = {"emb*": ["z", "b", "c"]}
    embeddings.export(source, server.url, vocab=vocab, delta=True)
    embeddings.prune(server.url, keep=1)
    assert reader.pooled("emb.weight", [["z", "c", "a"]], "mean").rows.tolist() == [[3, 4]]
    assert "--tokens" in failure_of("get", server.url, "emb.weight", "z")
    assert "[1, 2]" in run("embeddings", "get", server.url, "emb.weight", "z", "--tokens").stdout
    assert embeddings.verify(source, server.url, vocab=vocab)
    assert not embeddings.verify(source, server.url, vocab={"emb*": ["b", "z", "c"]})
    with pytest.raises(tg.CheckError, match="has vocabularies"):
        embeddings.export(source, server.url)

    embeddings.export(source, "folder", vocab=vocab, dense="*")
    manifest = json.loads(Path("folder/manifest.json").read_text())
    [tokens], [bias] = manifest["vocabularies"], manifest["dense"]
    assert np.load(f"folder/{tokens['ids_file']}").tolist() == [b"z", b"b", b"c"]
    assert np.load(f"folder/{bias['rows_file']}").tolist() == [1, 2, 3]


def test_padding_is_left_out_as_torch_does(server):
    bag = torch.nn.EmbeddingBag(9, 3, padding_idx=0)
    embeddings.export(bag, server.url)
    ids = torch.tensor([[1, 2, 0, 0], [0, 0, 0, 0]])
    pooled = embeddings.Reader(server.url).pooled("weight", ids, "mean", padding=0)
    torch.testing.assert_close(torch.from_numpy(pooled.rows), bag(ids))


def test_a_live_table_has_the_rows_that_its_lookups_give(server):
    model = torch.nn.ModuleDict({name: torch.nn.Embedding(9, 4) for name in "abcd"})
    model["a"].max_norm = 1.0
    prune.l1_unstructured(model["b"], "weight", 0.5)
    model["b"].weight_orig.data *= 2
    torch.nn.utils.parametrizations.weight_norm(
        model["c"]
    ).parametrizations.weight.original0.data += 1
    stored = model["a"].weight.clone()
    embeddings.export(model, server.url)
    assert torch.equal(model["a"].weight, stored)
    reader = embeddings.Reader(server.url)
    assert [table.name for table in reader.tables] == [f"{name}.weight" for name in model]
    for name, layer in model.items():
        rows = torch.from_numpy(reader.lookup(f"{name}.weight", range(9)).rows)
        torch.testing.assert_close(rows, layer(torch.arange(9)))


def test_small_tables_and_other_parts_of_a_model_are_not_passed_over():
    small = {"user_emb.weight": torch.rand(100, 16), "gender.weight": torch.rand(3, 4)}
    with pytest.raises(tg.CheckError, match=r"gender\.weight"):
        embeddings.export(small, "out")
    tower = {"emb.weight": torch.rand(5, 2), "fc.bias": torch.rand(2)}
    torch.save({"model": tower, "user_tower": {k: v + 1 for k, v in tower.items()}}, "run.pt")
    listed = run_json("embeddings", "ls", "run.pt", "--dense", "*")["dense"]
    assert [one["name"] for one in listed] == ["model.fc.bias", "user_tower.fc.bias"]


def test_promote_takes_what_the_last_staging_export_was_given(server):
    rows = {name: save_users(name, 20, start) for start, name in enumerate(["live", "good", "bad"])}
    export("live", server.url)
    for wanted in ["live", "good"]:
        for name in ["good", "bad", wanted]:
            version = export(name, server.url, "--stage")["version"]
        embeddings.promote(server.url)
        assert_live(server.db, version, rows[wanted])


def test_a_staged_export_is_not_resumed_into_a_live_one(server):
    save_users("model", 60_000)
    with held_export("model", server, "--stage"):
        pass
    assert "with --stage" in failure_of("export", "model", server.url, "--resume")
    assert export("model", server.url, "--resume", "--stage")["outcome"] == "staged"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_during_another_threads_lookup(server):
    table = Trained("dense", 3000)
    table.export(server.url)
    reader, stop = embeddings.Reader(server.url, follow=True), threading.Event()

    def keep_reading():
        while not stop.is_set():
            reader.lookup("t", table.ids)

    with ThreadPoolExecutor() as pool:
        busy = [pool.submit(keep_reading) for _ in range(2)]
        fork = multiprocessing.get_context("fork")
        children = [
            fork.Process(target=assert_reads, args=[reader, table.expected()]) for _ in range(4)
        ]
        for child in children:
            child.start()
            child.join(20)
            child.kill()
        stop.set()
    assert [one.exception() for one in busy] == [None, None]
    assert [child.exitcode for child in children] == [0] * 4
