"""Runs the real program."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAM = os.environ.get("TENSORGRAFT", str(ROOT / "build/release/tensorgraft"))


def run(*words, code=0, **options):
    """Returns the finished process, after asserting its exit code."""
    done = subprocess.run(
        [PROGRAM, *map(str, words)],
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        **options,
    )
    assert done.returncode in (code if isinstance(code, tuple) else (code,)), (
        done.stdout + done.stderr
    )
    return done


def output_of(*command, **options):
    """What any other program prints, which must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_json(*words, code=0):
    return json.loads(run(*words, "--json", code=code).stdout)


def error_of(*words):
    """The message of a command that must end in trouble."""
    return run(*words, code=2).stderr


def open_checks(*words):
    """The tensors of each kind of check that stops a command."""
    return {check["kind"]: check["tensors"] for check in run_json(*words, code=1)["checks"]}


def listing(path, *flags):
    """What `ls --json` says of each tensor, by name."""
    return {tensor["name"]: tensor for tensor in run_json("ls", path, *flags)["tensors"]}


def build_preload(source, folder):
    """Compiles a C++ file into a library for LD_PRELOAD, and returns its path."""
    library = folder / f"{source.stem}.so"
    subprocess.run(["c++", "-std=c++20", "-shared", "-fPIC", source, "-o", library], check=True)
    return library
