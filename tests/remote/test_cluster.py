import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import tensorgraft as tg
from support import distributed, manual
from support.command import PROGRAM, error_of, run, run_json
from support.disk import flip_bit, snapshot
from support.exports import USERS, manifest_of, read_table, save_users
from support.proxy import Proxy
from support.ray_cluster import quiet_environment, two_workers
from support.remote_files import files_in, weights
from support.servers import Server

SHARDED = ["--shard-size", "3MB"]


@pytest.fixture(scope="module")
def ray(endpoint, tmp_path_factory):
    quiet = quiet_environment(tmp_path_factory.mktemp("home"))
    with mock.patch.dict(os.environ, quiet), two_workers() as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def source():
    tg.save(weights(), "in.pt")


def uploaded(proxy):
    """The numbers of the shards that parts were sent for."""
    found = (re.match(r"PUT .*-(\d{5})-of-.*partNumber", line) for line in proxy.requests)
    return {int(match[1]) for match in found if match}


@pytest.mark.parametrize("to", ["tf", "torch", "dcp"])
def test_workers_write_the_bytes_of_a_single_process(s3, ray, to):
    flags = ["--to", to, "--cast", "bf16", *SHARDED]
    run("convert", "in.pt", "out/", *flags)
    run("convert", s3.put("in.pt"), s3 / "out/", *flags, "--ray", ray.address)
    assert s3.snapshot("out") == files_in("out")
    assert s3.unfinished_uploads() == []


def test_no_tensor_passes_through_the_driver(s3, ray, proxy, s3_port, monkeypatch):
    with Proxy(s3_port) as drivers:
        monkeypatch.setenv("AWS_ENDPOINT_URL", drivers.url)
        run("convert", s3.put("in.pt"), s3 / "out", *SHARDED, "--ray", ray.address)
    assert drivers.bytes_moved < 200_000
    assert uploaded(proxy) == {1, 2, 3, 4, 5, 6}


def test_a_graft_on_a_shared_disk_takes_its_flags_and_files_along(ray):
    tg.save(weights(rows=710, seed=1), "new.safetensors")
    Path("map.txt").write_text("layer0.bias layer1.bias\n")
    words = ["graft", "in.pt", "--into", "new.safetensors", "--resize", "*", "--map", "map.txt"]
    words += ["--accept", "unused"]
    alone = run_json(*words, *SHARDED, "-o", "alone")
    assert run_json(*words, *SHARDED, "-o", "spread", "--ray", ray.address) == alone
    assert snapshot("spread") == snapshot("alone")


def test_a_graft_between_distributed_checkpoints_in_a_store(s3, ray):
    table = torch.randn(300, 1000)
    distributed.save({"model": {"w": table}, "step": 9}, "old", zstd=True)
    distributed.save({"model": {"w": torch.ones(400, 1000)}, "step": 0}, "new")
    for file in [*Path("old").iterdir(), *Path("new").iterdir()]:
        s3.put(str(file))
    run("convert", s3.put("in.pt"), s3 / "warm", "--to", "dcp", *SHARDED)
    words = ["graft", s3 / "old", "--into", s3 / "new", "--resize", "*", "--fill", "init"]
    run(*words, "-o", s3 / "warm", "--force", "--ray", ray.address)
    files = s3.snapshot("warm")
    assert sorted(files) == [".metadata", "__0_0.distcp"]
    Path("warm").mkdir()
    for name, content in files.items():
        Path("warm", name).write_bytes(content)
    grown = torch.cat([table, torch.ones(100, 1000)])
    distributed.assert_same(distributed.load("warm"), {"model": {"w": grown}, "step": 0})


def test_a_worker_that_is_killed_in_mid_run_changes_no_byte(s3, ray, proxy):
    reached, released = threading.Event(), threading.Event()

    def hold(request):
        if re.match("PUT .*-00003-of", request) and not reached.is_set():
            reached.set()
            released.wait(60)

    proxy.fault = hold
    flags = ["--to", "tf", *SHARDED]
    words = ["convert", s3.put("in.pt"), s3 / "out/", *flags, "--ray", ray.address]
    with subprocess.Popen([PROGRAM, *words]) as driver:
        assert reached.wait(120)
        victims = ray.busy_workers()
        for pid in victims:
            os.kill(pid, signal.SIGKILL)
        released.set()
    assert victims and driver.returncode == 0
    run("convert", "in.pt", "out/", *flags)
    assert s3.snapshot("out") == files_in("out")
    assert s3.unfinished_uploads() == []


def test_a_rerun_skips_finished_shards(s3, ray, proxy):
    flags = ["--to", "tf", *SHARDED]
    words = ["convert", s3.put("in.pt"), s3 / "out/", *flags, "--ray", ray.address]
    proxy.fault = lambda request: "403" if re.match("PUT .*-00005-of", request) else None
    assert "a rerun skips them" in error_of(*words)
    assert "no checkpoint" in error_of("ls", s3 / "out")
    finished = {int(re.search(r"-(\d{5})-of", name)[1]) for name in s3.snapshot("out")}
    proxy.reset()
    assert "finished by an earlier run" in run(*words).stderr
    assert finished and not uploaded(proxy) & finished
    run("convert", "in.pt", "out/", *flags)
    assert s3.snapshot("out") == files_in("out")


def test_embeddings_go_to_redis_by_ranges(s3, ray):
    flags = ["--table", "*.weight", "--layout", "blocks", "--ttl", "1h"]
    with Server() as spread, Server() as alone:
        run("embeddings", "export", "in.pt", alone.url, *flags)
        done = run_json(
            "embeddings", "export", s3.put("in.pt"), spread.url, *flags, "--ray", ray.address
        )
        assert manifest_of(spread.db)["tables"] == manifest_of(alone.db)["tables"]
        assert np.array_equal(read_table(spread.db, "layer4.weight"), weights()["layer4.weight"])
        assert spread.db.ttl(f"tg:{done['version']}:0:b0") > 3000


def test_a_delta_follows_what_workers_wrote(server):
    rows = save_users("model", 3000)
    with ThreadPoolExecutor(2) as pool:
        tg.embeddings.export("model", server.url, executor=pool)
        assert tg.embeddings.export("model", server.url, executor=pool).outcome == "repeated"
        with pytest.warns(tg.Note):
            done = [
                tg.embeddings.export("model", server.url, executor=pool, delta=True, step=step)
                for step in [1, 2]
            ]
    assert [one.rows_written for one in done] == [3000, 0]
    assert np.array_equal(tg.embeddings.Reader(server.url).lookup(USERS, range(3000)).rows, rows)


def test_python_takes_a_ray_executor(ray):
    script = f"""if True:
        import tensorgraft as tg
        with tg.RayExecutor({ray.address!r}) as executor:
            tg.open("in.pt").cast("f16").save("spread", shard_size="3MB", executor=executor)
    """
    subprocess.run([sys.executable, "-c", script], check=True)
    run("convert", "in.pt", "alone", "--cast", "f16", *SHARDED)
    assert snapshot("spread") == snapshot("alone")


def test_a_missing_extra_is_named():
    script = "import sys; sys.modules['ray'] = None; import tensorgraft.__main__ as m; m.main()"
    words = ["convert", "in.pt", "out/", "--ray", "auto"]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True)
    assert done.returncode == 2 and b"tensorgraft[ray]" in done.stderr
    assert not Path("out").exists()


# Any executor will do, and these start sooner than Ray's workers.


class Faulty(ThreadPoolExecutor):
    """Runs each task twice, and `before(number)` ahead of it."""

    def __init__(self, before=lambda number: None):
        super().__init__(1)
        self.before, self.count = before, 0

    def submit(self, function, *arguments):
        def twice(number):
            self.before(number)
            function(*arguments)
            return function(*arguments)

        self.count += 1
        return super().submit(twice, self.count - 1)


def failing_from(first):
    def before(number):
        if number >= first:
            raise RuntimeError("the node is gone")

    return Faulty(before)


def test_a_pool_of_processes_saves_a_graft():
    tg.save(weights(seed=1), "new.safetensors")
    plan = tg.graft("in.pt", "new.safetensors", exclude=(f"layer{n}.*" for n in (1, 2)))
    plan.save("alone", shard_size="3MB", metadata={"a": "b"})
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        plan.save("spread", shard_size="3MB", metadata={"a": "b"}, executor=pool)
    assert snapshot("spread") == snapshot("alone")


def test_repeated_tasks_keep_checksums_strings_and_overflows():
    tensors = weights() | {"words": np.array([b"a", b"bc"], object), "big": np.float32([1e9])}
    tg.save(tensors, "in/model", to="tf")
    for name, options in {"alone/": {}, "spread/": {"executor": Faulty()}}.items():
        cast = tg.open("in").cast("f16")
        with pytest.raises(tg.CheckError, match="big"):
            cast.save("no" + name, shard_size="3MB", **options)
        with pytest.warns(tg.Note, match="turned 1 value into Inf"):
            cast.save(name, shard_size="3MB", accept="cast", **options)
    assert snapshot("spread") == snapshot("alone")


@pytest.mark.filterwarnings("ignore::tensorgraft.Note")
@pytest.mark.parametrize("change", ["nothing", "source", "rules"])
def test_a_rerun_on_a_disk_keeps_only_what_the_same_job_wrote(change):
    def save(path, **options):
        return tg.open("in.pt").rules("rules").save(path, shard_size="3MB", **options)

    tg.save(weights(layers=4, rows=1000), "in.pt", force=True)
    Path("rules").write_text("transpose layer3.weight\n")
    with pytest.raises(tg.InputOutputError, match="the node is gone"):
        save("spread", executor=failing_from(3))
    if change == "source":
        tg.save(weights(layers=4, rows=1000, seed=1), "in.pt", force=True)
    if change == "rules":
        Path("rules").write_text("transpose layer2.weight\n")
    executor = Faulty()
    shards = len(save("spread", executor=executor).files) - 1
    assert executor.count == shards - (3 if change == "nothing" else 0)
    save("alone")
    assert snapshot("spread") == snapshot("alone")


def test_a_source_that_changes_under_the_driver_stops_the_job():
    checkpoint = tg.open("in.pt")
    tg.save(weights(seed=1), "in.pt", force=True)
    with pytest.raises(tg.DataLossError, match="another plan"):
        checkpoint.save("out", shard_size="3MB", executor=Faulty())


def test_damage_that_a_worker_finds_is_the_drivers_error():
    flip_bit("in.pt", -1_000_000)
    with pytest.raises(tg.DataLossError, match=r"^\S*in.pt: tensor 'layer0.weight'.*checksum"):
        tg.save("in.pt", "out.safetensors", executor=Faulty())
    assert not Path("out.safetensors").exists()


def test_arrays_in_memory_are_refused():
    with pytest.raises(TypeError, match="opened from a path"):
        tg.save(weights(), "out.pt", executor=Faulty())


def test_tables_go_to_a_folder():
    tg.embeddings.export("in.pt", "alone", table="*.weight")
    tg.embeddings.export("in.pt", "spread", table="*.weight", executor=Faulty())
    assert snapshot("spread") == snapshot("alone")


@pytest.mark.parametrize("strategy", ["div", "mod"])
def test_an_export_of_parts_is_resumed(strategy):
    save_users("model", 100_001)
    options = {"partition_strategy": strategy, "version": "v"}
    with Server() as server:
        with pytest.raises(tg.InputOutputError, match="--resume"):
            tg.embeddings.export("model", server.url, executor=failing_from(6), **options)
        assert server.db.get("tg:current") is None
        present = len(server.db.keys("tg:v:0:*"))
        with ThreadPoolExecutor(2) as pool:
            done = tg.embeddings.export("model", server.url, executor=pool, resume=True, **options)
        assert present > 0 and done.rows_written == 100_001 - present
        assert tg.embeddings.verify("model", server.url, table=USERS).ok


def test_the_examples_of_the_manual_run(s3, ray, server, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", ray.address)
    distributed.save({"w": torch.rand(3, 4)}, "dcp")
    save_users("run7/model", 100)
    s3.put("dcp")
    s3.put("run7")
    examples = [
        block._replace(text=block.text.replace("s3://models/", s3 / ""))
        for block in manual.separate_examples()
        if manual.NEEDS_STORE.search(block.text)
    ]
    manual.follow(examples, {"tg": tg}, server)
    assert tg.diff("dcp", s3 / "hf/").equal
    assert tg.open(s3 / "bf16/")["w"].dtype == "bfloat16"
    assert tg.embeddings.verify("run7", server.url).ok
