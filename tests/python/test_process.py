"""How the package behaves as one part of a process."""

import os
import pickle
import subprocess
import sys
import textwrap

import pytest
import torch

import tensorgraft as tg
from support.arrays import counting
from support.command import ROOT


def python(code, *arguments):
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(code), *arguments]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_imports_no_framework():
    modules = python("""
        import sys, tensorgraft
        from tensorgraft.compat import easyrec, inspect_checkpoint, state_dict, tensorflow
        print(*sys.modules)
    """)
    assert not {"torch", "tensorflow", "keras", "safetensors"} & set(modules.split())


@pytest.mark.parametrize(
    "order", ["tensorgraft, torch, tensorflow", "tensorflow, torch, tensorgraft"]
)
def test_sharing_a_process_with_the_frameworks(order):
    printed = python(f"""
        import {order}
        torch.save({{"w": torch.ones(2)}}, "m.pt")
        tensorgraft.save("m.pt", "m", to="tf")
        try:
            tensorgraft.open("absent")
        except FileNotFoundError:
            print(tensorflow.train.load_variable("m", "w"))
    """)
    assert printed == "[1. 1.]\n"


def test_the_extension_exports_only_its_init_function():
    command = ["nm", "--dynamic", "--defined-only", "--format=just-symbols", tg._core.__file__]
    assert subprocess.check_output(command, text=True).split() == ["PyInit__core"]


def test_the_stub_is_current(tmp_path):
    python(
        "from nanobind.stubgen import main; main()",
        "-q",
        "-m",
        "tensorgraft._core",
        "-o",
        "new.pyi",
    )
    assert (tmp_path / "new.pyi").read_text() == (ROOT / "python/tensorgraft/_core.pyi").read_text()


def test_another_thread_runs_and_ctrl_c_interrupts():
    """Hashing a petabyte ends only if the thread that sends the signal gets the GIL."""
    printed = python("""
        import os, signal, threading, numpy, tensorgraft
        row = numpy.zeros(1 << 16)
        endless = tensorgraft.open({"w": numpy.broadcast_to(row, (1 << 31, row.size))})
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            endless.ls(sha256=True)
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert printed == "interrupted\n"


def test_an_exception_from_progress_leaves_nothing_behind():
    def stop(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tg.save({"w": counting(1 << 20)}, "out/m.pt", progress=stop)
    assert os.listdir() == []


class Rows(torch.utils.data.Dataset):
    def __init__(self, checkpoint):
        self.checkpoint = checkpoint

    def __len__(self):
        return 8

    def __getitem__(self, row):
        return self.checkpoint["w"].numpy(threads=2)[row] + self.checkpoint["w"][row]


@pytest.mark.filterwarnings("ignore")
def test_forked_data_loader_workers():
    table = counting(8, 100_000)
    tg.save({"table": table}, "m.pt")
    checkpoint = tg.open("m.pt").move("table", "w")
    checkpoint.load(threads=2)
    loader = torch.utils.data.DataLoader(
        Rows(checkpoint), 4, num_workers=2, multiprocessing_context="fork", timeout=120
    )
    assert torch.equal(torch.cat(list(loader)), torch.from_numpy(2 * table))


def test_a_checkpoint_pickles_as_its_path_and_edits():
    tg.save({"a": counting(2), "b": counting(1), "c": counting(1)}, "m.pt")
    pickled = pickle.dumps(tg.open("m.pt").keep("a", "b").move("a", "w"))
    os.chdir("/")
    assert pickle.loads(pickled).shapes() == {"w": (2,), "b": (1,)}
