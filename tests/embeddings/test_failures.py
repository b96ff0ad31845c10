"""Whatever stops an export, the version that was live stays live and whole."""

import re
import signal
import socket
import threading
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

from support.arrays import counting
from support.command import run, run_json
from support.exports import (
    assert_live,
    export,
    failure_of,
    finish,
    held_export,
    read_table,
    save_users,
    states,
)
from support.servers import HOST, free_port

ROWS = 60_000


@pytest.fixture
def old(server):
    rows = save_users("old", 500, start=-9000)
    export("old", server.url, "--version", "1")
    server.db.save()
    return rows


@pytest.fixture
def new():
    return save_users("new", ROWS)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("flags", [[], ["--layout", "blocks", "--ttl", "1h"]])
def test_a_killed_export_is_resumed(server, old, new, ending, flags):
    with held_export("new", server, "--version", "2", *flags) as (process, _):
        process.send_signal(ending)
        finish(process, -ending)
    assert_live(server.db, "1", old)
    assert states(server.url) == {"1": "live", "2": "unfinished"}
    assert server.db.delete("tg:2:0:0", "tg:2:0:b0") == 1
    assert 0 < export("new", server.url, "--resume", *flags)["rows_written"] < ROWS
    assert_live(server.db, "2", new)


def test_only_the_same_source_resumes(server, old, new):
    with held_export("new", server, "--version", "2"):
        pass
    save_users("retrained", ROWS, start=2)
    for path, flags, cause in [
        ("retrained", [], "another source"),
        ("new", ["--cast", "bf16"], "another source"),
        ("new", ["--partition-strategy", "mod"], "another source"),
        ("new", ["--strip-prefix", "input_layer/"], "other tables"),
        ("new", ["--layout", "blocks"], "with --layout rows"),
        ("new", ["--ttl", "60"], "without --ttl"),
    ]:
        assert cause in failure_of("export", path, server.url, "--resume", *flags)
    assert_live(server.db, "1", old)


@pytest.mark.parametrize("keyed", [False, True])
def test_a_resume_mends_what_a_changed_source_left(server, keyed):
    def content(start):
        rows = counting(ROWS, 16, start=start)
        pair = {"t-keys": np.arange(ROWS) + start * ROWS, "t-values": rows}
        return save(pair if keyed else {"t/embedding_weights": rows})

    Path("model.safetensors").write_bytes(content(0))
    with held_export("model.safetensors", server, "--version", "v") as (process, gate):
        with open("model.safetensors", "r+b") as file:
            file.write(content(1))
        gate.opened.set()
        assert "changed" in finish(process, 2)
    Path("model.safetensors").write_bytes(content(0))
    export("model.safetensors", server.url, "--resume")
    np.testing.assert_array_equal(read_table(server.db, "t"), counting(ROWS, 16, start=0))
    assert len(server.db.keys("tg:v:0:*")) == ROWS


def test_resume_with_nothing_to_resume_starts_afresh(server, old):
    done = run("embeddings", "export", "old", server.url, "--resume", "--force")
    assert "no export to resume" in done.stderr
    assert list(states(server.url).values()) == ["complete", "live"]


def test_a_resumed_export_ends_the_one_before(server, new):
    with held_export("new", server, "--version", "2") as (process, gate):
        export("new", server.url, "--resume")
        gate.opened.set()
        finish(process, 2)
    assert_live(server.db, "2", new)


def test_a_restart_that_forgets_the_export(server, old, new):
    with held_export("new", server) as (process, gate):
        server.restart()
        gate.opened.set()
        assert "the server restarted" in finish(process, 2)
    assert_live(server.db, "1", old)


def test_a_restart_that_loses_a_single_row(server, old, new):
    with held_export("new", server, "--version", "2") as (process, gate):
        assert server.db.delete("tg:2:0:5000") == 1
        server.db.save()
        server.restart()
        gate.opened.set()
        assert "has lost rows" in finish(process, 2)
    assert_live(server.db, "1", old)
    export("new", server.url, "--resume")
    assert_live(server.db, "2", new)


def test_a_dropped_connection_is_made_again(server, new):
    with held_export("new", server, "--version", "2") as (process, gate):
        server.db.client_kill_filter(_type="normal", skipme=True)
        gate.opened.set()
        finish(process, 0)
    assert_live(server.db, "2", new)


def test_a_server_that_stays_away(server, old, new):
    with held_export("new", server, "--timeout", "3") as (process, gate):
        server.kill()
        gate.opened.set()
        assert "Gave up after trying for 3 s" in finish(process, 2)
    assert server.start()
    assert_live(server.db, "1", old)


def test_a_server_that_falls_silent(server, old, new):
    with held_export("new", server, "--timeout", "3") as (process, _):
        assert "has not answered for 3 s" in finish(process, 2)
    assert_live(server.db, "1", old)


def test_a_port_that_is_closed_silent_or_not_rediss():
    assert "cannot connect" in failure_of("versions", f"redis://{HOST}:{free_port()}")
    with socket.create_server((HOST, 0)) as listener:
        url = f"redis://{HOST}:{listener.getsockname()[1]}"
        assert "timed out" in failure_of("versions", url, "--timeout", "1")
        listener.accept()[0].close()

        def answer():
            with listener.accept()[0] as client:
                client.recv(100)
                client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        threading.Thread(target=answer, daemon=True).start()
        assert "does not answer as Redis does" in failure_of("versions", url)


def test_verify_reads_every_row_back_before_publishing(server, old, new):
    with held_export("new", server, "--version", "2", "--verify") as (process, gate):
        assert server.db.set("tg:2:0:5000", "changed", xx=True)
        gate.opened.set()
        assert "1 row different" in finish(process, 2)
    assert_live(server.db, "1", old)


@pytest.mark.parametrize("layout", ["rows", "blocks"])
def test_too_little_memory_is_found_before_writing(server, old, new, layout):
    server.db.config_set("maxmemory", server.db.info()["used_memory"] + 3_500_000)
    assert "not enough memory" in failure_of("export", "new", server.url, "--layout", layout)
    assert states(server.url) == {"1": "live"}
    assert_live(server.db, "1", old)


@pytest.mark.parametrize("flags", [[], ["--ttl", "1h"], ["--layout", "blocks"]])
def test_the_estimate_of_memory_is_just_under_what_the_server_takes(server, new, flags):
    server.db.config_set("maxmemory", 1)
    [mib] = re.findall(r"need about ([\d.]+) MiB", failure_of("export", "new", server.url, *flags))
    server.db.config_set("maxmemory", 0)
    before = server.db.info()["used_memory"]
    export("new", server.url, *flags)
    reserve = 1
    taken = (server.db.info()["used_memory"] - before) / 2**20
    assert 0.8 * taken < float(mib) - reserve < 1.03 * taken


@pytest.mark.parametrize("flags", [[], ["--version", "2"]])
def test_memory_that_fills_up_meanwhile_can_be_pruned(server, old, new, flags):
    with held_export("new", server, "--version", "2") as (process, gate):
        server.db.config_set("maxmemory", 1)
        gate.opened.set()
        assert "memory is full" in finish(process, 2)
    assert run_json("embeddings", "prune", server.url, *flags)["removed"] == ["2"]
    assert server.db.keys("tg:2:*") == []
    assert_live(server.db, "1", old)


def test_evictions_stop_an_export_whose_every_write_is_accepted(server, old, new):
    with held_export("new", server, "--ttl", "1h") as (process, gate):
        server.db.config_set("maxmemory-policy", "volatile-lru")
        server.db.config_set("maxmemory", server.db.info()["used_memory"] + 1_000_000)
        gate.opened.set()
        assert "has evicted" in finish(process, 2)
    assert_live(server.db, "1", old)


def test_a_server_that_tells_nothing_has_every_key_counted(server, old, new):
    server.db.execute_command("ACL", "SETUSER", "default", "-info")
    with held_export("new", server, "--version", "2") as (process, gate):
        assert server.db.delete("tg:2:0:5000") == 1
        gate.opened.set()
        assert "has lost rows" in finish(process, 2)
    assert_live(server.db, "1", old)
    done = run("embeddings", "export", "new", server.url, "--resume")
    assert "does not answer INFO" in done.stderr
    assert_live(server.db, "2", new)
