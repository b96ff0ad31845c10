"""Versions that share rows."""

import json
import signal
import subprocess

import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorgraft as tg
from support.command import PROGRAM, run, run_json
from support.daily_tables import KINDS, Trained, assert_reads, guides_reader, row_keys
from support.exports import export, failure_of, finish, manifest_of, running_export, states
from support.servers import Gate, wait_until
from tensorgraft import embeddings

EACH_KIND = pytest.mark.parametrize("kind", KINDS)


def assert_live_is(server, table):
    assert_reads(embeddings.Reader(server.url), table.expected())
    assert embeddings.status(server.url).problems == []


def layers_of(server):
    return manifest_of(server.db)["layered_tables"][0]["layers"]


@EACH_KIND
def test_only_changed_and_new_rows_are_written(server, kind):
    table = Trained(kind, 5000)
    table.export(server.url, version="a")
    before = table.expected()
    table.remove(30)
    table.change(100)
    table.add(7)
    done = table.export(server.url, delta=True, version="b", verify=True)
    assert (done.rows_written, done.base) == (107, "a")
    assert len(row_keys([server])) == 5107
    assert_live_is(server, table)
    assert_reads(embeddings.Reader(server.url, "a"), before)
    assert embeddings.verify(tg.open(table.tensors()), server.url)


@pytest.mark.filterwarnings("ignore::tensorgraft.Note")
@pytest.mark.parametrize(("kind", "layout"), [("dense", "blocks"), *((k, "rows") for k in KINDS)])
def test_the_guides_reader_reads_a_delta(server, kind, layout):
    table = Trained(kind, 2100, dim=16)
    for _ in range(3):
        table.remove(5)
        table.change(200)
        table.export(server.url, delta=True, layout=layout)
    assert len(layers_of(server)) == 3
    names = guides_reader(server, "t")
    for key, row, found in zip(*table.expected(), strict=True):
        read = names["read_row"](names["table"], key.encode() if kind == "strings" else key)
        assert read.tobytes() == row.tobytes() if found else read is None


@pytest.mark.parametrize("kind", ["dense", "keyed"])
def test_two_percent_of_the_rows_cost_under_fifteen_percent(server, kind):
    table = Trained(kind, 100_000, dim=16)

    def cost(**options):
        before = server.db.info()
        table.export(server.url, **options)
        after = server.db.info()
        fields = ["total_net_input_bytes", "used_memory_dataset", "total_net_output_bytes"]
        return [after[field] - before[field] for field in fields]

    cost()
    table.change(2000)
    sent, stored, read = cost(delta=True)
    size = sum(array.nbytes for array in table.tensors().values())
    assert max(sent, stored) < 0.15 * size
    digests = len(table.ids) * (8 if kind == "dense" else 16)
    assert read < digests + 0.05 * size


@EACH_KIND
def test_a_long_chain_with_prunes_keeps_just_the_rows_in_use(server, kind):
    table = Trained(kind, 3000)
    table.export(server.url)
    for day in range(80):
        table.change(20)
        if kind != "dense":
            table.remove(3)
            table.bring_back(day % 3)
        table.add(2)
        assert table.export(server.url, delta=True).rows_written < 60
        if day % 4 == 3:
            embeddings.prune(server.url, keep=1)
            assert len(row_keys([server])) == len(table.ids)
            assert_live_is(server, table)
    assert len(layers_of(server)) == 64
    assert list(states(server.url).values()) == ["live"]

    reader = embeddings.Reader(server.url)
    for commands in [{"mget": 7, "getrange": 2}, {"mget": 2, "getrange": 1}]:
        server.db.config_resetstat()
        reader.lookup("t", table.ids[:500])
        calls = server.db.info("commandstats")
        assert all(calls[f"cmdstat_{name}"]["calls"] <= most for name, most in commands.items())

    name = table.export(server.url, force=True).version
    embeddings.prune(server.url, keep=1)
    assert {key.split(b":")[1].decode() for key in server.db.keys("tg:*:*")} == {name}
    assert server.db.hkeys("tg:versions") == [name.encode()]


@EACH_KIND
def test_the_last_rows_of_a_layer_move_on(server, kind):
    table = Trained(kind, 20_000)
    table.export(server.url, version="first")
    table.change(19_900)
    assert table.export(server.url, delta=True).rows_written == 19_900
    assert 100 <= table.export(server.url, delta=True, force=True).rows_written < 200
    embeddings.prune(server.url, keep=1)
    assert server.db.keys("tg:first:*") == []
    assert_live_is(server, table)


@pytest.mark.parametrize("kind", ["keyed", "strings"])
def test_a_removed_id_stays_unknown_when_another_layer_becomes_the_first(server, kind):
    table = Trained(kind, 1000)
    table.export(server.url)
    table.change(900)
    table.export(server.url, delta=True)
    for _ in range(3):
        table.remove(200)
        assert table.export(server.url, delta=True).rows_written == 0
        assert_live_is(server, table)


def test_blocks_go_once_no_row_of_them_is_used_and_come_back_whole(server):
    table = Trained("dense", 4092, dim=16)
    table.export(server.url, layout="blocks", version="a")
    table.rows[:1100] += 1
    table.export(server.url, layout="blocks", delta=True)
    embeddings.prune(server.url, keep=1)
    assert sorted(server.db.keys("tg:a:0:*")) == [b"tg:a:0:b1", b"tg:a:0:b2", b"tg:a:0:b3"]
    assert_live_is(server, table)
    table.rows[-1100:] += 1
    assert table.export(server.url, layout="blocks", delta=True).base is None
    embeddings.prune(server.url, keep=1)
    assert len(row_keys([server])) == 4
    assert_live_is(server, table)


def test_each_table_is_shared_as_far_as_it_can_be(server):
    random = np.random.default_rng(0)
    old = {name: random.random((50, 4), np.float32) for name in ["cast", "same", "shorter"]}
    new = {**old, "added": old["same"], "shorter": old["shorter"][:40]}
    new["cast"] = old["cast"].view(np.int32)
    embeddings.export(tg.open(old), server.url, table="*")
    assert embeddings.export(tg.open(new), server.url, table="*", delta=True).rows_written == 100
    embeddings.prune(server.url, keep=1)
    assert len(row_keys([server])) == 190
    reader = embeddings.Reader(server.url)
    for name, rows in new.items():
        np.testing.assert_array_equal(reader.lookup(name, range(len(rows))).rows, rows, strict=True)
    assert not reader.lookup("shorter", 40).found


@EACH_KIND
def test_rollbacks_and_prunes_by_name_break_no_version(server, kind):
    table, expected = Trained(kind, 500), {}
    for name in "abcd":
        table.change(200)
        table.export(server.url, delta=True, version=name)
        expected[name] = table.expected()
        if name == "c":
            assert embeddings.rollback(server.url) == "b"
    for gone in "ab":
        assert embeddings.prune(server.url, gone) == [gone]
        del expected[gone]
        for name, rows in expected.items():
            assert_reads(embeddings.Reader(server.url, name), rows)
    assert embeddings.prune(server.url) == []
    with pytest.raises(FileExistsError, match="shares its rows"):
        table.export(server.url, version="a")


def test_a_reader_for_format_one_refuses_a_delta(server):
    table = Trained("dense", 10)
    table.export(server.url, delta=True)
    assert manifest_of(server.db)["format"] == 1
    table.change(1)
    table.export(server.url, delta=True)
    assert manifest_of(server.db)["format"] == 2
    assert "tables" not in manifest_of(server.db)
    # That stops an earlier release's prune, which reads them all.
    assert sorted(json.loads(text)["format"] for text in server.db.hvals("tg:versions")) == [1, 2]


def test_an_export_of_the_first_release_is_followed_by_a_full_one(server):
    table = Trained("dense", 3)
    about = {"id": 0, "name": "t", "rows": 3, "dim": 4, "dtype": "float32", "crc32c": 0}
    about |= {"partition_strategy": "div", "layout": "rows", "rows_per_key": 1}
    manifest = {"format": 1, "version": "old", "sequence": 1, "created": 1, "ttl": None}
    text = json.dumps({**manifest, "layout": "rows", "tables": [about]})
    server.db.mset({f"tg:old:0:{n}": row.tobytes() for n, row in enumerate(table.rows)})
    server.db.mset({"tg:old:manifest": text, "tg:current": "old"})
    server.db.hset("tg:versions", "old", text)
    assert_live_is(server, table)
    with pytest.warns(tg.Note, match="full export, since version 'old' has no digests"):
        assert table.export(server.url, delta=True).rows_written == 3
    table.change(1)
    assert table.export(server.url, delta=True).rows_written == 1
    assert embeddings.prune(server.url) == ["old"]
    assert server.db.keys("tg:old:*") == []


@pytest.mark.parametrize(
    ("lost", "note"), [("tg:a:0:*", "has lost 1 of its"), ("tg:a:digests*", "is written whole")]
)
@EACH_KIND
def test_a_base_that_a_crash_damaged_is_not_built_on(server, kind, lost, note):
    table = Trained(kind, 3000)
    table.export(server.url, version="a")
    server.db.delete(server.db.keys(lost)[0])
    server.db.save()
    server.restart()
    table.change(1)
    with pytest.warns(tg.Note, match=note):
        assert table.export(server.url, delta=True).rows_written == 3000
    assert_live_is(server, table)


@EACH_KIND
def test_a_lost_page_or_changed_row_is_an_error_and_not_an_old_row(server, kind):
    table = Trained(kind, 100)
    table.export(server.url)
    table.change(10)
    table.export(server.url, delta=True, version="b")
    for pattern, cause in [("tg:b:0:*", "is gone"), ("tg:b:index0:*", "lost a page")]:
        server.db.delete(server.db.keys(pattern)[0])
        with pytest.raises(tg.DataLossError, match=cause):
            embeddings.Reader(server.url).lookup("t", table.ids)
        assert "has lost 1 of its" in embeddings.status(server.url).problems[0]


def test_rows_that_expire_are_never_shared(server):
    table = Trained("dense", 100)
    table.export(server.url, ttl=3600)
    table.change(1)
    with pytest.warns(tg.Note, match="expire"):
        assert table.export(server.url, delta=True).rows_written == 100


def test_a_delta_outlives_its_base_and_frees_what_has_expired(server):
    table = Trained("dense", 100)
    with pytest.warns(tg.Note, match="no version is live"):
        table.export(server.url, delta=True, ttl=3600, version="a")
    table.change(10)
    table.export(server.url, delta=True, ttl=3600, version="b")
    assert [server.db.ttl(key) for key in ["tg:a:0:0", "tg:b:index0:0"]] == [-1, -1]
    assert server.db.ttl("tg:a:manifest") > 0
    server.db.pexpire("tg:a:manifest", 1)
    wait_until(lambda: states(server.url) == {"b": "live"})
    assert_live_is(server, table)
    table.change(5)
    table.export(server.url, delta=True, ttl=3600)
    assert len(row_keys([server])) == 105
    assert_live_is(server, table)


@pytest.fixture
def days(server):
    """Version "a" is live, and the file "b.safetensors" has half of its rows changed."""
    table = Trained("dense", 60_000, dim=16)
    table.export(server.url, version="a")
    table.change(30_000)
    save_file(table.tensors(), "b.safetensors")
    return table


def held_delta(gate):
    return running_export("b.safetensors", gate.url, "--delta", "--version", "b", "--threads", "1")


def test_a_killed_delta_is_resumed(server, days):
    with Gate(server, 1_000_000) as gate, held_delta(gate) as process:
        assert gate.reached.wait(60)
        process.send_signal(signal.SIGKILL)
    assert states(server.url) == {"a": "live", "b": "unfinished"}
    assert "with --delta" in failure_of("export", "b.safetensors", server.url, "--resume")
    assert export("b.safetensors", server.url, "--resume", "--delta")["version"] == "b"
    assert_live_is(server, days)


def test_a_running_delta_keeps_its_base_through_a_prune(server, days):
    Trained("dense", 5, dim=16).export(server.url, version="other", stage=True)
    with Gate(server, 1_000_000) as gate, held_delta(gate) as process:
        assert gate.reached.wait(60)
        embeddings.promote(server.url, "other")
        assert embeddings.prune(server.url, "a") == ["a"]
        gate.opened.set()
        finish(process, 0)
    assert_live_is(server, days)


def test_a_delta_whose_base_is_pruned_before_its_claim_does_not_go_live(server, days):
    other = Trained("dense", 5, dim=16)
    other.export(server.url, version="other", stage=True)
    # The export reads all that it needs, and is then held at its first write.
    server.db.client_pause(60_000, all=False)
    with running_export("b.safetensors", server.url, "--delta") as process:
        wait_until(lambda: server.db.info()["blocked_clients"] == 1)
        process.send_signal(signal.SIGSTOP)
        server.db.client_unpause()
        embeddings.promote(server.url, "other")
        embeddings.prune(server.url, "a")
        process.send_signal(signal.SIGCONT)
        assert "the base of this delta, is gone" in finish(process, 2)
    assert_live_is(server, other)


def test_a_prune_that_is_cut_short_is_finished_by_the_next(server, days):
    export("b.safetensors", server.url, "--delta")
    with Gate(server, 100_000) as gate:
        with subprocess.Popen([PROGRAM, "embeddings", "prune", gate.url, "--keep", "1"]) as process:
            assert gate.reached.wait(60)
            process.kill()
        assert_live_is(server, days)
        assert len(row_keys([server])) > 60_000
    server.db.config_set("maxmemory", 1)
    run("embeddings", "prune", server.url)
    assert len(row_keys([server])) == 60_000
    assert_live_is(server, days)


def test_a_delta_needs_room_for_its_changes_only(server, days):
    server.db.config_set("maxmemory", server.db.info()["used_memory"] + 8_000_000)
    assert "not enough memory" in failure_of("export", "b.safetensors", server.url)
    assert run_json("embeddings", "export", "b.safetensors", server.url, "--delta")["base"] == "a"


@pytest.mark.parametrize("kind", ["keyed", "strings"])
def test_digests_that_do_not_fit_in_memory_give_the_same_delta(server, kind):
    table = Trained(kind, 100_000, dim=1)
    table.export(server.url, max_memory="256KiB")
    table.remove(100)
    table.change(500)
    assert table.export(server.url, delta=True, max_memory="256KiB").rows_written == 500
    assert_live_is(server, table)


@pytest.mark.parametrize("changed", [0, 1])
def test_rows_that_a_restart_brought_back_are_replaced(server, changed):
    table = Trained("dense", 30_000)
    table.export(server.url, version="blue")
    server.db.set("tg:blue:0:12345", bytes(16))
    server.db.save()
    server.restart()
    table.change(changed)
    with pytest.warns(tg.Note, match="1 row different"):
        assert table.export(server.url, delta=True).rows_written == 30_000
    assert list(states(server.url).values()) == ["complete", "live"]
    assert_live_is(server, table)


def test_a_whole_base_is_built_on_after_a_restart(server):
    table = Trained("keyed", 100)
    table.export(server.url)
    server.db.save()
    server.restart()
    table.change(3)
    assert table.export(server.url, delta=True).rows_written == 3


def test_the_live_delta_keeps_its_rows_when_the_list_of_versions_lacks_it(server):
    table = Trained("dense", 100)
    for name in "ab":
        table.change(5)
        table.export(server.url, version=name, delta=name == "b")
    embeddings.prune(server.url, keep=1)
    server.db.hdel("tg:versions", "b")
    assert embeddings.prune(server.url) == []
    assert_live_is(server, table)


@pytest.mark.filterwarnings("ignore::tensorgraft.Note")
@pytest.mark.parametrize("by", ["prune", "export"])
def test_a_live_version_that_has_expired_gives_its_memory_back(server, by):
    table = Trained("dense", 100)
    table.export(server.url, delta=True, ttl=2, version="a")
    wait_until(lambda: states(server.url) == {"a": "expired"})
    embeddings.prune(server.url) if by == "prune" else table.export(server.url, delta=True, ttl=99)
    assert server.db.keys("tg:a:*") == []


def test_a_slow_prune_stops_when_a_name_is_used_again(server):
    table = Trained("keyed", 30_000)
    for name in ["blue", "green"]:
        table.export(server.url, version=name)
    with Gate(server, 200_000) as gate:
        command = [PROGRAM, "embeddings", "prune", gate.url, "--keep", "1"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            assert gate.reached.wait(60)
            embeddings.prune(server.url, keep=1)
            # The deletion that the gate holds was sent before, so it must not find its ids again.
            table = Trained("keyed", 30_000, seed=1)
            table.export(server.url, version="blue")
            gate.opened.set()
            assert "exported again" in finish(process, 2)
    assert_live_is(server, table)
