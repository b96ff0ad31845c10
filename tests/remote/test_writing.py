import itertools
import re
import signal
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

import tensorgraft as tg
from support.command import PROGRAM, error_of, run, run_json
from support.disk import flip_bit
from support.proxy import HOST
from support.remote_files import files_in, web_server, weights

SHARDED = ["--shard-size", "6MB"]
OUTPUTS = {
    "safetensors": ["model.safetensors"],
    "torch": ["model.pt", "--cast", "bf16"],
    "npz": ["model.npz"],
    "tf": ["model.ckpt", "--to", "tf", *SHARDED],
    "folder": ["", *SHARDED],
}


@pytest.fixture(autouse=True)
def sources():
    tg.save(weights(), "in.safetensors")
    tg.save(weights(layers=4, seed=1), "other.pt")


def is_completion(request):
    return request.startswith("POST") and "uploadId=" in request


@pytest.mark.parametrize("output", OUTPUTS)
def test_an_upload_has_the_bytes_of_a_local_output(s3, output):
    name, *flags = OUTPUTS[output]
    run("convert", "in.safetensors", f"out/{name}", *flags)
    run("convert", s3.put("in.safetensors"), s3 / f"out/{name}", *flags, "--threads", 4)
    assert s3.snapshot("out") == files_in("out")
    assert s3.unfinished_uploads() == []


@pytest.mark.parametrize("output", OUTPUTS)
def test_any_other_file_system_is_written_too(output):
    name, *flags = OUTPUTS[output]
    run("convert", "in.safetensors", f"out/{name}", *flags)
    run(
        "convert",
        "other.pt",
        f"file://{Path.cwd()}/url/{name}",
        *flags,
        "--to",
        "safetensors" if output == "folder" else output,
    )
    run("convert", "in.safetensors", f"file://{Path.cwd()}/url/{name}", *flags, "--force")
    assert files_in("url") == files_in("out")
    assert not list(Path("url").glob(".*"))


def test_python_writes_and_reads_a_store_in_memory():
    tg.save(weights(), "memory://model.pt")
    assert tg.diff("memory://model.pt", "in.safetensors").equal


def test_strings_and_empty_files_go_up(s3):
    tensors = {"words": np.array([b"a", b"bc"], object), "none": np.zeros(0, np.float32)}
    tg.save(tensors, "out/model", to="tf")
    tg.save(tensors, s3 / "out/model", to="tf")
    tg.save({"none": tensors["none"]}, "out/empty", to="tf")
    tg.save({"none": tensors["none"]}, s3 / "out/empty", to="tf")
    assert s3.snapshot("out") == files_in("out")


def test_tables_and_reports_go_up(s3):
    for place in (Path("out"), s3):
        run("embeddings", "export", "other.pt", place / "tables", "--table", "*.weight")
        run("report", "other.pt", "-o", place / "report.html")
    assert s3.snapshot() == files_in("out")


def test_the_index_appears_last_and_after_all_data_is_up(s3, proxy):
    run("convert", "in.safetensors", s3 / "out", *SHARDED)
    steps = [line for line in proxy.requests if line.startswith("PUT") or is_completion(line)]
    assert [is_completion(line) for line in steps] == sorted(map(is_completion, steps))
    assert "index.json" in steps[-1]


def test_only_force_replaces_and_it_removes_only_the_old_checkpoint(s3):
    run("convert", "in.safetensors", s3 / "out", *SHARDED)
    s3.files.pipe_file(s3 / "out/notes.bin", b"mine")
    words = ["other.pt", s3 / "out", "--to", "safetensors", *SHARDED]
    assert "--force" in error_of("convert", *words)
    run("convert", *words, "--force")
    run("convert", "other.pt", "out", *words[2:])
    assert s3.snapshot("out") == files_in("out") | {"notes.bin": b"mine"}


def test_a_checkpoint_is_edited_in_place(s3):
    run("convert", "in.safetensors", s3 / "model", "--to", "tf", *SHARDED)
    run("convert", s3 / "model", s3 / "model", "--cast", "f16", "--force")
    assert run_json("diff", "in.safetensors", s3 / "model", "--cast", "f16")["equal"]


def test_dropped_connections_and_503s_are_retried(s3, proxy):
    faults = itertools.cycle(["503", None, "drop", None, "cut", None, None])
    proxy.fault = lambda request: next(faults)
    run("convert", "in.safetensors", s3 / "out", *SHARDED)
    run("convert", "in.safetensors", "out", *SHARDED)
    assert s3.snapshot("out") == files_in("out")
    assert s3.unfinished_uploads() == []


def test_a_completion_whose_answer_is_lost_counts(s3, proxy):
    faults = iter(["cut"])
    proxy.fault = lambda request: next(faults, None) if is_completion(request) else None
    run("convert", "in.safetensors", s3 / "out.pt")
    assert run_json("diff", "in.safetensors", s3 / "out.pt")["equal"]


@pytest.mark.parametrize(
    "step", ["PUT .*00003-of", "POST .*00002-of.*uploadId", "POST .*json.uploadId"]
)
def test_a_failed_upload_leaves_nothing(s3, proxy, step):
    proxy.fault = lambda request: "403" if re.match(step, request) else None
    assert s3 / "out/model" in error_of("convert", "in.safetensors", s3 / "out", *SHARDED)
    assert s3.snapshot() == {}
    assert s3.unfinished_uploads() == []


def test_a_damaged_source_leaves_the_old_output(s3):
    run("convert", "in.safetensors", s3 / "out.safetensors")
    before = s3.snapshot()
    flip_bit("other.pt", -1_000_000)
    assert "checksum" in error_of("convert", "other.pt", s3 / "out.safetensors", "--force")
    assert s3.snapshot() == before
    assert s3.unfinished_uploads() == []


def test_a_switch_that_is_cut_short_is_no_mixture_and_the_next_write_completes_it(s3, proxy):
    run("convert", "in.safetensors", s3 / "model", "--to", "tf", *SHARDED)
    words = ["convert", s3 / "model", s3 / "model", "--rename-prefix", "", "new.", "-f", *SHARDED]
    proxy.fault = lambda line: "403" if is_completion(line) and "00001-of" in line else None
    assert "next write" in error_of(*words)
    proxy.reset()
    assert "cut short" in error_of("ls", s3 / "model")
    assert "completed an earlier write" in error_of(*words)
    edit = ["--rename-prefix", "", "new."]
    assert run_json("diff", "in.safetensors", s3 / "model", *edit)["equal"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_ended_upload_is_cleared_at_once_or_by_the_next(s3, proxy, ending):
    reached, released = threading.Event(), threading.Event()

    def hold(request):
        if request.startswith("PUT"):
            reached.set()
            released.wait(60)

    proxy.fault = hold
    words = ["convert", "in.safetensors", s3 / "out.pt"]
    with subprocess.Popen([PROGRAM, *words]) as process:
        assert reached.wait(60)
        process.send_signal(ending)
        released.set()
    assert process.returncode == -ending
    assert s3.snapshot() == {}
    if ending == signal.SIGKILL:
        run(*words)
    assert s3.unfinished_uploads() == []


@pytest.mark.parametrize("kept", ["*", "*.bias"])
def test_ctrl_c_ends_the_wait_that_a_server_asks_for(s3, proxy, kept):
    reached = threading.Event()

    def limit(request):
        if request.startswith("PUT"):
            reached.set()
            return "429"

    proxy.fault, proxy.retry_after = limit, "300"
    words = ["convert", "in.safetensors", s3 / "out.pt", "--keep", kept]
    with subprocess.Popen([PROGRAM, *words]) as process:
        try:
            assert reached.wait(60)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()
    assert s3.unfinished_uploads() == []


def test_a_web_address_is_refused_as_an_output():
    with web_server() as port:
        assert "can only be read" in error_of("convert", "other.pt", f"http://{HOST}:{port}/out.pt")


@pytest.mark.parametrize("words", [["report", "m.pt"], ["match", "m.pt", "m.pt"]])
def test_the_path_of_a_document_is_printed_without_credentials(words):
    tg.save({"w": np.ones(2)}, "m.pt")
    done = run(*words, "-o", "memory://me:secret@out/page.html", code=(0, 2))
    assert "out/page.html" in done.stdout + done.stderr
    assert "secret" not in done.stdout + done.stderr
