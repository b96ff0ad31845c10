"""What an export leaves in a healthy server, and how it is read."""

import os
import pty
import subprocess
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import redis
import tensorflow as tf

from support import tf_judge
from support.arrays import counting, noise
from support.command import PROGRAM, run, run_json
from support.daily_tables import guides_reader
from support.exports import (
    USERS,
    WEIGHTS,
    assert_live,
    export,
    failure_of,
    manifest_of,
    read_table,
    save_users,
)
from support.servers import HOST, Gate

LAYOUTS = pytest.mark.parametrize("layout", ["rows", "blocks"])


def get(url, table, *ids, code=0):
    found = run_json("embeddings", "get", url, table, *ids, code=code)["rows"]
    return {row["id"]: row["values"] for row in found}


@LAYOUTS
@pytest.mark.parametrize("flags", [[], ["--ttl", "1h", "--threads", "3", "--max-memory", "1MiB"]])
def test_redis_py_reads_every_bit_back(server, layout, flags):
    tables = {"b": noise("float32", (9001, 24)), "a": noise("float16", (70, 1))}
    tables |= {"wide": noise("float32", (3, 20_000)), "empty": noise("float32", (0, 4))}
    tf_judge.save("model", {f"{name}/embedding_weights": rows for name, rows in tables.items()})
    result = export("model", server.url, "--layout", layout, "--accept", "values", *flags)
    assert [table["name"] for table in result["tables"]] == ["a", "b", "empty", "wide"]
    assert abs(int(result["version"]) - time.time()) < 600
    for name, rows in tables.items():
        assert read_table(server.db, name).tobytes() == rows.tobytes()
    run("embeddings", "verify", "model", server.url)


def test_the_keys_are_those_documented(server):
    rows = save_users("model", 3)
    export("model", f"{server.url}/2", "--prefix", "shop", "--version", "v1")
    db = redis.Redis(HOST, server.port, db=2)
    names = ["current", "history", "v1:0:0", "v1:0:1", "v1:0:2", "v1:digests0:0"]
    names += ["v1:manifest", "versions"]
    assert sorted(db.keys()) == [f"shop:{name}".encode() for name in names]
    assert db.get("shop:v1:0:2") == rows[2].tobytes()
    assert manifest_of(db, "shop")["format"] == 1
    assert server.db.dbsize() == 0


@LAYOUTS
def test_the_guides_reader_works(server, layout):
    rows = save_users("model", 3000)
    export("model", server.url, "--layout", layout)
    np.testing.assert_array_equal(guides_reader(server, USERS)["row"], rows[2042])


@LAYOUTS
def test_mod_agrees_with_tensorflows_lookup(server, layout):
    shards = np.array_split(save_users("model", 7001), 3)
    export("model", server.url, "--partition-strategy", "mod", "--layout", layout)
    expected = tf.compat.v1.nn.embedding_lookup(shards, np.arange(7001), partition_strategy="mod")
    np.testing.assert_array_equal(read_table(server.db, USERS), expected)
    assert manifest_of(server.db)["tables"][0]["partition_strategy"] == "mod"
    run("embeddings", "verify", "model", server.url)


def test_a_cast_rounds_as_ml_dtypes_does(server):
    rows = save_users("model", 100)
    export("model", server.url, "--cast", "bf16")
    assert_live(server.db, manifest_of(server.db)["version"], rows.astype(ml_dtypes.bfloat16))
    assert get(server.url, USERS, 99)[99] == list(rows[99].astype(ml_dtypes.bfloat16))
    run("embeddings", "verify", "model", server.url)


def test_the_manifest_expires_before_its_rows(server):
    save_users("model", 50)
    export("model", server.url, "--ttl", "2h", "--version", "v")
    ends = [server.db.pexpiretime(f"tg:v:0:{n}") for n in range(50)]
    assert 0 < server.db.pexpiretime("tg:v:manifest") <= min(ends)
    assert 6000 < server.db.ttl("tg:v:0:49") <= 7200


@LAYOUTS
def test_key_value_tables_keep_their_ids(server, layout):
    ids, rows = np.array([-(2**63), 2**63 - 1, -1, 12]), counting(4, 2)
    tf_judge.save("model", {"t-keys": ids, "t-values": rows})
    export("model", server.url, "--layout", layout)
    np.testing.assert_array_equal(read_table(server.db, "t", ids), rows)
    assert get(server.url, "t", -1, 0, 12, code=1) == {-1: [5, 6], 0: None, 12: [7, 8]}


def test_an_id_with_two_rows_is_never_published(server):
    ids = np.arange(20_000)
    ids[9000] = 8000
    tf_judge.save("model", {"t-keys": ids, "t-values": counting(20_000, 2)})
    assert "two different rows for the id 8000" in failure_of("export", "model", server.url)
    assert server.db.get("tg:current") is None


@pytest.mark.parametrize("flags", [["--delta"], ["--ttl", "1h"]])
def test_an_id_may_come_twice_with_one_row(server, flags):
    for start in [1, 2]:
        rows = counting(2, 2, start=start)[[0, 1, 0]]
        rows[1] = 0
        tf_judge.save("model", {"t-keys": np.array([5, 6, 5]), "t-values": rows})
        export("model", server.url, *flags)
        assert get(server.url, "t", 5) == {5: list(rows[0])}
        run("embeddings", "status", server.url)


@LAYOUTS
def test_get_tells_unknown_ids_from_lost_rows(server, layout):
    rows = save_users("model", 2000)
    export("model", server.url, "--layout", layout, "--version", "v")
    found = get(server.url, USERS, 1999, 2000, -1, 0, code=1)
    assert found == {1999: list(rows[1999]), 2000: None, -1: None, 0: list(rows[0])}
    assert "unknown id" in run("embeddings", "get", server.url, USERS, 2000, code=1).stdout
    assert f"Did you mean '{USERS}'" in failure_of("get", server.url, USERS[:-1], 0)
    server.db.delete("tg:v:0:1999", "tg:v:0:b1")
    assert "row 1999 of table" in failure_of("get", server.url, USERS, 1999)
    server.db.mset({"tg:v:0:0": "x", "tg:v:0:b0": "x"})
    assert "wrong size" in failure_of("get", server.url, USERS, 0)


def test_get_prints_integers_exactly(server):
    tables = {"i": np.array([[-128, 127]], np.int8), "u": np.array([[2**64 - 1]], np.uint64)}
    tf_judge.save("model", tables)
    export("model", server.url, "--table", "*")
    for name, rows in tables.items():
        assert get(server.url, name, 0) == {0: rows[0].tolist()}


@LAYOUTS
def test_verify_finds_what_differs(server, layout):
    save_users("model", 3000)
    save_users("longer", 3001)
    export("model", server.url, "--layout", layout, "--version", "v")
    key, offset = ("tg:v:0:1500", 0) if layout == "rows" else ("tg:v:0:b1", (1500 - 1023) * 64)
    server.db.setrange(key, offset, "oops")
    server.db.delete("tg:v:0:2046", "tg:v:0:b2")

    def causes(path, *flags):
        result = run_json("embeddings", "verify", path, server.url, *flags, code=1)
        return " ".join(problem["cause"] for problem in result["problems"])

    assert "1 row different in Redis, the first at id 1500" in causes("model")
    assert "missing in Redis, the first at id 2046" in causes("model")
    assert "[3001, 16] in the checkpoint" in causes("longer")
    assert "no such table" in causes("model", "--strip-prefix", "input_layer/")


def test_the_ids_file_is_easyrecs(server):
    tf_judge.save("model", {WEIGHTS: counting(2, 2), "din/tag/embedding_weights": counting(2, 2)})
    for _ in range(2):
        export("model", server.url, "--ids-file", "assets/ids.txt")
    assert Path("assets/ids.txt").read_text() == f"din/tag\t0\n{USERS}\t1\n"
    keys = server.db.dbsize()
    flags = ["--ids-file", "assets/ids.txt", "--table", USERS]
    assert "--force" in failure_of("export", "model", server.url, *flags)
    assert server.db.dbsize() == keys


def test_a_damaged_source_writes_nothing(server):
    save_users("model", 30_000)
    with open("model.data-00000-of-00001", "r+b") as data:
        data.seek(-5, os.SEEK_END)
        data.write(b"\xff")
    assert "checksum mismatch" in failure_of("export", "model", server.url)
    assert server.db.dbsize() == 0


def test_a_terminal_gets_a_progress_bar(server):
    save_users("model", 60_000)
    screen, terminal = pty.openpty()
    with Gate(server, 2_000_000) as gate:
        command = [PROGRAM, "embeddings", "export", "model", gate.url, "--threads", "1"]
        environment = os.environ | {"TERM": "xterm"}
        with subprocess.Popen(command, stderr=terminal, env=environment) as process:
            os.close(terminal)
            assert b" of 3.7 MiB" in os.read(screen, 1000)
            process.kill()
    os.close(screen)


def test_help_leads_to_each_command():
    assert "rollback" in run("embeddings", "--help").stdout
    assert "--resume" in run("embeddings", "export", "--help").stdout
    assert "Commands:" in failure_of()
    assert "Did you mean 'export'" in failure_of("exprot")
