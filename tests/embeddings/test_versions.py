"""Several versions under one prefix."""

import json
import subprocess

import numpy as np
import pytest

from support import tf_judge
from support.arrays import counting
from support.command import PROGRAM, run, run_json
from support.exports import (
    USERS,
    assert_live,
    export,
    failure_of,
    finish,
    held_export,
    save_users,
    states,
)
from support.servers import Gate, wait_until


def publish(server, *versions, flags=()):
    """The rows of each version, which all differ."""
    rows = {}
    for start, version in enumerate(versions):
        rows[version] = save_users("model", 20, start)
        export("model", server.url, "--version", version, *flags)
    return rows


def prune(server, *flags):
    return run_json("embeddings", "prune", server.url, *flags)["removed"]


def test_a_published_version_is_never_written_again(server):
    rows = publish(server, "v")
    save_users("other", 20, start=500)
    for flags in [[], ["--resume"], ["--force"]]:
        assert "published" in failure_of("export", "other", server.url, "--version", "v", *flags)
    assert_live(server.db, "v", rows["v"])


def test_exports_within_one_second_get_versions_of_their_own(server):
    save_users("model", 3)
    versions = [export("model", server.url, "--force")["version"] for _ in range(3)]
    assert states(server.url) == dict(zip(versions, ["complete", "complete", "live"], strict=True))


@pytest.mark.parametrize("version", ["a:b", "{a}", "", "a\x1bb"])
def test_a_version_must_fit_in_a_key(server, version):
    save_users("model", 3)
    assert "version" in failure_of("export", "model", server.url, "--version", version)
    assert server.db.dbsize() == 0


def test_rollback_steps_back_in_the_order_of_export(server):
    rows = publish(server, "z", "a", "m")
    for version in "az":
        run("embeddings", "rollback", server.url)
        assert_live(server.db, version, rows[version])
    assert "no complete version before" in failure_of("rollback", server.url)
    assert "It has 'm'" in failure_of("rollback", server.url, "--version", "x")
    run("embeddings", "rollback", server.url, "--version", "m")
    assert list(states(server.url).items()) == [("z", "complete"), ("a", "complete"), ("m", "live")]


@pytest.mark.parametrize("kind", ["rows", "blocks", "keys"])
def test_rollback_refuses_a_version_that_lost_a_key(server, kind):
    tf_judge.save("keys", {"t-keys": np.array([-5, 0, 9]), "t-values": counting(3, 2)})
    save_users("dense", 20)
    source = ["keys", server.url] if kind == "keys" else ["dense", server.url, "--layout", kind]
    for version in "12":
        export(*source, "--version", version)
    run("embeddings", "rollback", server.url)
    server.db.delete("tg:2:0:0", "tg:2:0:b0")
    assert "has lost 1 of its" in failure_of("rollback", server.url, "--version", "2")
    assert server.db.get("tg:current") == b"1"


def test_an_expired_version_is_passed_over_and_pruned(server):
    rows = publish(server, "1")
    publish(server, "2", flags=["--ttl", "1h"])
    publish(server, "3")
    for key in server.db.keys("tg:2:*"):
        server.db.pexpire(key, 1)
    wait_until(lambda: states(server.url)["2"] == "expired")
    assert "expired" in failure_of("rollback", server.url, "--version", "2")
    assert "expired" in failure_of("get", server.url, USERS, 0, "--version", "2")
    run("embeddings", "rollback", server.url)
    assert_live(server.db, "1", rows["1"])
    assert prune(server) == ["2"]


def test_prune_keeps_the_live_one_its_fallback_and_what_was_just_rolled_back(server):
    rows = publish(server, "1", "2", "3", "4", "5")
    run("embeddings", "rollback", server.url, "--version", "2")
    assert prune(server, "--dry-run") == prune(server) == ["3"]
    assert "is live" in failure_of("prune", server.url, "--version", "4", "--version", "2")
    assert prune(server, "--keep", "0") == ["1", "4", "5"]
    assert_live(server.db, "2", rows["2"])
    assert server.db.dbsize() == 20 + 5


def roll_back(server, *flags):
    return run_json("embeddings", "rollback", server.url, *flags)["version"]


@pytest.mark.parametrize("pruned", [False, True])
def test_what_was_rolled_back_is_not_rolled_back_to(server, pruned):
    rows = publish(server, "good", "bad")
    roll_back(server)
    publish(server, "next")
    listed = run_json("embeddings", "versions", server.url)["versions"]
    assert [one["version"] for one in listed if one["rejected"]] == ["bad"]
    if pruned:
        assert prune(server) == ["bad"]
    roll_back(server)
    assert_live(server.db, "good", rows["good"])
    assert "no complete version before" in failure_of("rollback", server.url)


def test_a_rollback_by_name_rejects_the_later_versions_only(server):
    publish(server, "1", "2", "3")
    roll_back(server, "--version", "1")
    roll_back(server, "--version", "3")
    roll_back(server, "--version", "2")
    assert roll_back(server) == "1"


def test_the_history_stays_short(server):
    publish(server, "0", "1")
    for number in range(10):
        roll_back(server, "--version", number % 2)
    assert server.db.hlen("tg:history") == 8
    assert roll_back(server) == "0"


def test_versions_from_before_the_history_count_in_their_order(server):
    publish(server, "1", "2", "3", "4")
    for name, text in server.db.hgetall("tg:versions").items():
        manifest = json.dumps({k: v for k, v in json.loads(text).items() if k != "started"})
        server.db.hset("tg:versions", name, manifest)
        server.db.set(b"tg:%s:manifest" % name, manifest)
    server.db.delete("tg:history")
    server.db.set("tg:current", "3")
    publish(server, "5")
    assert prune(server, "--keep", "3") == ["1", "4"]
    assert [roll_back(server), roll_back(server)] == ["3", "2"]


def test_a_prune_goes_on_after_a_restart_has_brought_rows_back(server):
    save_users("big", 30_000)
    export("big", server.url, "--version", "1")
    rows = publish(server, "2")
    server.db.save()
    with Gate(server, 300_000) as gate:
        command = [PROGRAM, "embeddings", "prune", gate.url, "--keep", "1"]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            assert gate.reached.wait(60)
            server.restart()
            gate.opened.set()
            finish(process, 0)
    assert server.db.keys("tg:1:*") == []
    assert states(server.url) == {"2": "live"}
    assert_live(server.db, "2", rows["2"])


def test_rows_that_outlived_their_records_are_pruned_by_name(server):
    publish(server, "1", "2")
    server.db.hdel("tg:versions", "1")
    server.db.delete("tg:1:manifest")
    assert prune(server, "--version", "1") == ["1"]
    assert server.db.keys("tg:1:*") == []
    assert "no version '1'" in failure_of("prune", server.url, "--version", "1")


@pytest.mark.parametrize("prefix", ["tg", "t?", "t*", "t[g]", "t\\g"])
def test_prune_touches_no_other_keys(server, prefix):
    for other in {"tg", "tg2", f"{prefix}:1", f"{prefix}:1:0"} - {prefix}:
        publish(server, "0", "1", flags=["--prefix", other])
    server.db.mset({f"{prefix}:1:note": "mine", f"{prefix}:1:0:note": "mine"})
    publish(server, "10", flags=["--prefix", prefix])
    before = set(server.db.keys())
    publish(server, "1", "2", flags=["--prefix", prefix, "--layout", "blocks"])
    run("embeddings", "rollback", server.url, "--prefix", prefix, "--version", "10")
    assert prune(server, "--prefix", prefix, "--version", "1") == ["1"]
    assert prune(server, "--prefix", prefix, "--version", "2") == ["2"]
    assert set(server.db.keys()) == before


def test_a_running_export_is_neither_read_nor_joined_nor_pruned(server):
    old = publish(server, "1")
    new = save_users("big", 60_000)
    with held_export("big", server, "--version", "2") as (process, gate):
        assert states(server.url) == {"1": "live", "2": "unfinished"}
        assert "incomplete" in failure_of("rollback", server.url, "--version", "2")
        assert "--resume" in failure_of("export", "big", server.url, "--version", "2")
        assert prune(server, "--keep", "0") == []
        assert_live(server.db, "1", old["1"])
        gate.opened.set()
        finish(process, 0)
    assert_live(server.db, "2", new)


def test_an_export_that_is_pruned_by_name_does_not_go_live(server):
    old = publish(server, "1")
    save_users("big", 60_000)
    with held_export("big", server, "--version", "2") as (process, gate):
        assert prune(server, "--version", "2") == ["2"]
        gate.opened.set()
        assert "claim is gone" in finish(process, 2)
    assert_live(server.db, "1", old["1"])
    assert prune(server) == ["2"]
    assert server.db.dbsize() == 20 + 5


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"format": 1', b'"format": 3', "has format 3"),
        (b'"format": 1', b'"format": 2', "damaged"),
        (b'"dim": 16', b'"dim": 0', "damaged"),
        (b'"rows_per_key": 1', b'"rows_per_key": 0', "damaged"),
        (b"{", b"\x1b[31m", "damaged"),
    ],
)
def test_a_strange_manifest_is_refused(server, old, new, cause):
    publish(server, "v")
    server.db.set("tg:v:manifest", server.db.get("tg:v:manifest").replace(old, new))
    message = failure_of("get", server.url, USERS, 0)
    assert cause in message
    assert "\x1b" not in message
