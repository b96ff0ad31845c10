"""A fault at each step of a write in turn, in the real program, judged by the real frameworks."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import torch
from safetensors.numpy import load_file, save_file

import tensorgraft as tg
from support import distributed, tf_judge
from support.arrays import counting
from support.command import PROGRAM, build_preload, error_of, run
from support.disk import snapshot

OLD = {"a": counting(4), "b": counting(4, start=10)}
NEW = {"a": OLD["b"], "b": OLD["a"]}
# Applied twice, it would silently undo itself.
SWAP = "--move a t --move b a --move t b"


def load_latest(path):
    return tf_judge.load(tf.train.latest_checkpoint(path) or "none")


def load_folder(path):
    if Path(path, "model.safetensors").exists():
        return load_file(f"{path}/model.safetensors")
    index = json.loads(Path(path, "model.safetensors.index.json").read_text())
    return {name: load_file(f"{path}/{file}")[name] for name, file in index["weight_map"].items()}


@dataclass
class Case:
    path: str
    judge: Callable
    #: The flags that wrote what is there; None for nothing, and "v1" for TensorFlow's own V1.
    before: str | None
    words: str
    is_one_file: bool = False

    def prepare(self):
        save_file(OLD, "source")
        Path("out").mkdir()
        if self.before == "v1":
            tf_judge.save_v1(self.path, OLD)
        elif self.before is not None:
            run("convert", "source", self.path, "--no-sync", *self.before.split())
        shutil.copytree("out", "pristine")

    def command(self):
        return f"convert {self.words} {SWAP}".split()

    def format_flags(self):
        """An edit in place keeps any other format by itself."""
        return ["--to", "dcp"] if "dcp" in self.words else []

    def version(self):
        """What we and the framework agree that the destination opens as."""
        ours, theirs = version_by(tg.load, self.path), version_by(self.judge, self.path)
        assert ours == theirs
        return ours


def in_place(path, judge, before="", flags="", **options):
    return Case(path, judge, before, f"{path} {path} --force {flags}", **options)


SHARDS = "--shard-size 16"
CASES = {
    "safetensors": in_place("out/m.safetensors", load_file, is_one_file=True),
    "torch": in_place("out/m.pt", torch.load, is_one_file=True),
    "npz": in_place("out/m.npz", lambda path: dict(np.load(path)), is_one_file=True),
    "tf": in_place("out/m", tf_judge.load, "--to tf"),
    "tf directory, fewer shards": in_place("out", load_latest, f"--to tf {SHARDS}"),
    "tf from v1": in_place("out/m", tf_judge.load, "v1"),
    "tf, new": Case("out/m", tf_judge.load, None, "source out/m --to tf"),
    "folder": in_place("out", load_folder, SHARDS, SHARDS),
    "folder, into shards": in_place("out", load_folder, "", SHARDS),
    "folder, new": Case("out", load_folder, None, f"source out {SHARDS}"),
    "dcp, fewer files": in_place("out", distributed.load, f"--to dcp {SHARDS}", "--to dcp"),
    "dcp, new": Case("out", distributed.load, None, f"source out --to dcp {SHARDS}"),
}


def version_by(load, path):
    try:
        values = {name: np.asarray(value).tolist() for name, value in load(path).items()}
    except (tg.Error, FileNotFoundError, tf.errors.NotFoundError):
        return "closed"
    [version] = [
        version
        for version, arrays in {"old": OLD, "new": NEW}.items()
        if values == {name: array.tolist() for name, array in arrays.items()}
    ]
    return version


@pytest.fixture(scope="session")
def start(tmp_path_factory):
    """Starts the program with a fault at a step. faults.cpp lists the faults."""
    source = Path(__file__).with_name("faults.cpp")
    library = build_preload(source, tmp_path_factory.mktemp("faults"))

    def start(words, fault="none", step=0):
        settings = [f"LD_PRELOAD={library}", f"FAULT={fault}", f"FAULT_STEP={step}"]
        command = ["env", *settings, PROGRAM, *words]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    return start


def reset(origin="pristine"):
    shutil.rmtree("out")
    shutil.copytree(origin, "out")


def steps_of(start, words, fault="none"):
    lines = start(words, fault, -1).communicate()[1].splitlines()
    return [line.removeprefix("step ").strip() for line in lines if line.startswith("step ")]


def leftovers():
    return [path for path in Path("out").glob(".*") if path.name != ".metadata"]


def contents():
    return set(snapshot("out").values())


@pytest.mark.parametrize("fault", ["error", "short", "full", "broken", "kill", "interrupt"])
@pytest.mark.parametrize("name", CASES)
def test_a_fault_at_every_step(start, name, fault, record_property):
    case = CASES[name]
    case.prepare()
    before, first = snapshot("out"), case.version()
    steps = steps_of(start, case.command())
    after = snapshot("out")
    assert {"write", "sync", "rename"} <= {step.split()[0] for step in steps}
    assert case.version() == "new"

    chosen = [number for number, step in enumerate(steps) if fault != "short" or step == "write"]
    record_property("faults", len(chosen))
    for number in chosen:
        print(number, steps[number])
        reset()
        process = start(case.command(), fault, number)
        message = process.communicate()[1]
        version = case.version()
        if version == "closed" != first:
            assert fault in ("kill", "broken") and not case.is_one_file
            assert {*before.values(), *after.values()} <= contents()
            assert "cut short" in error_of("ls", case.path)
        if fault == "short" or process.returncode == 0:
            assert (version, process.returncode) == ("new", 0)
        elif fault in ("error", "full"):
            assert process.returncode == 2
            assert "is in place" in message if version == "new" else snapshot("out") == before
        elif fault == "interrupt":
            assert process.returncode == -signal.SIGINT
            assert snapshot("out") in (before, after)

        # Repeating a write that did not get through applies it once, and clears up.
        if version != "new":
            run(*case.command(), "--no-sync")
        elif snapshot("out") != after:
            run("convert", case.path, case.path, "--force", "--no-sync", *case.format_flags())
        assert case.version() == "new"
        assert not leftovers()


@pytest.mark.parametrize("name", ["tf", "folder", "dcp, fewer files"])
def test_a_kill_at_every_step_of_the_recovery(start, name):
    case = CASES[name]
    case.prepare()
    kill_before_the_index(start, case)
    shutil.copytree("out", "crashed")
    for number in range(steps_of(start, case.command()).index("write")):
        reset("crashed")
        start(case.command(), "kill", number).communicate()
        assert case.version() in ("old", "closed")
        run(*case.command(), "--no-sync")
        assert case.version() == "new"


def kill_before_the_index(start, case):
    steps = steps_of(start, case.command())
    index = max(
        number for number, step in enumerate(steps) if re.match(r"rename .*(index|metadata$)", step)
    )
    reset()
    start(case.command(), "kill", index).communicate()


@pytest.mark.parametrize("rescue", ["move the old files back", "save a newer one"])
def test_recovery_never_destroys_what_was_put_there_since(start, rescue):
    case = CASES["tf"]
    case.prepare()
    kill_before_the_index(start, case)
    if rescue == "save a newer one":
        tf_judge.save("out/m", OLD)
    else:
        for file in Path("out/.m.tensorgraft/old").iterdir():
            file.rename(f"out/{file.name}")
    assert "changed since" in error_of(*case.command())
    assert case.version() == "old"


def test_nothing_is_renamed_before_it_is_on_the_disk(start):
    CASES["tf"].prepare()
    steps = steps_of(start, CASES["tf"].command())
    ordering = [step.replace("out/", "") for step in steps if step.startswith(("sync", "rename"))]
    data = "m.data-00000-of-00001"
    assert ordering == [
        *["sync file"] * 4,
        "sync directory",
        "rename .m.tensorgraft/journal",
        *["sync directory"] * 2,
        "rename .m.tensorgraft/old/m.index",
        "sync directory",
        f"rename .m.tensorgraft/old/{data}",
        f"rename {data}",
        "sync directory",
        "rename m.index",
        "sync directory",
        "rename checkpoint",
        "sync directory",
    ]


@contextlib.contextmanager
def paused(start, words, step, fault="pause"):
    """The process has ended once the block has, and has its stderr as `message`."""
    process = start(words, fault, step)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGCONT)
        process.message = process.communicate(timeout=120)[1]


@pytest.mark.parametrize("name", ["safetensors", "tf", "folder", "dcp, fewer files"])
def test_a_second_writer_at_every_step(start, name):
    case = CASES[name]
    case.prepare()
    plain = ["convert", "source", case.path, "--force", "--no-sync", *case.before.split()]
    first = [*plain[:4], *case.before.split(), *SWAP.split()]
    refusals = 0
    for number in range(len(steps_of(start, first))):
        reset()
        with paused(start, first, number) as process:
            second = subprocess.run([PROGRAM, *plain], capture_output=True, text=True, check=False)
        assert process.returncode == 0, process.message
        assert second.returncode == 0 or "another process is writing" in second.stderr
        assert case.version() == "new" or (case.version(), second.returncode) == ("old", 0)
        assert not leftovers()
        refusals += second.returncode != 0
    assert refusals > 0


@pytest.mark.parametrize("change", [lambda: os.truncate("source", 140), lambda: os.utime("source")])
def test_a_source_that_changes_is_an_error(start, change):
    case = CASES["tf, new"]
    case.prepare()
    os.utime("source", (0, 0))
    step = steps_of(start, case.command()).index("reserve")
    reset()
    with paused(start, case.command(), step) as process:
        change()
    assert process.returncode == 2
    assert "source: " in process.message
    assert not snapshot("out")


def test_a_file_that_appears_during_the_write_is_not_replaced(start):
    save_file(OLD, "source")
    step = steps_of(start, ["convert", "source", "trial"]).index("write")
    with paused(start, ["convert", "source", "m"], step) as process:
        Path("m").write_text("mine")
    assert process.returncode == 2
    assert Path("m").read_text() == "mine"


@pytest.mark.parametrize("name", ["tf", "tf directory, fewer shards", "folder", "dcp, fewer files"])
def test_a_reader_gets_one_version_whenever_a_writer_comes(start, name):
    case = CASES[name]
    case.prepare()
    reader = ["convert", case.path, "copy.safetensors", "--force", "--no-sync"]
    versions = set()
    for number in range(len(steps_of(start, reader, "pause-opening"))):
        reset()
        with paused(start, reader, number, "pause-opening") as process:
            run(*case.command(), "--no-sync")
        assert process.returncode == 0, process.message
        versions.add(version_by(load_file, "copy.safetensors"))
    assert "new" in versions


def test_writers_of_two_prefixes_both_enter_the_state_file(start):
    CASES["tf"].prepare()
    first, second = (
        ["convert", "source", f"out/{name}", "--to", "tf", "--latest"] for name in "ab"
    )
    for number in range(len(steps_of(start, first))):
        reset()
        with paused(start, first, number) as process:
            other = start(second)
            # It must wait while the first one has the state file.
            if not Path("out/.tensorgraft-lock").exists():
                other.wait()
            with contextlib.suppress(subprocess.TimeoutExpired):
                other.wait(0.1)
        other.communicate()
        assert process.returncode == other.returncode == 0
        paths = tf.train.get_checkpoint_state("out").all_model_checkpoint_paths
        assert sorted(paths) == ["out/a", "out/b", "out/m"]
        assert not list(Path("out").glob(".*"))


def test_a_checkpoint_that_is_saved_during_an_edit_in_place_is_not_replaced(start):
    case = CASES["safetensors"]
    case.prepare()
    step = steps_of(start, case.command()).index("write")
    with paused(start, case.command(), step) as process:
        save_file({"newer": OLD["a"]}, "newer")
        Path("newer").rename(case.path)
    assert process.returncode == 2
    assert list(load_file(case.path)) == ["newer"]


def test_a_folder_that_is_closed_does_not_open_as_another_of_its_files(start):
    case = CASES["folder, into shards"]
    case.prepare()
    torch.save({"exp_avg": torch.ones(1)}, "pristine/optimizer.pt")
    reset()
    steps = steps_of(start, case.command())
    reset()
    start(case.command(), "kill", steps.index("rename out/model-00001-of-00002.safetensors")).wait()
    assert "cut short" in error_of("ls", "out")
