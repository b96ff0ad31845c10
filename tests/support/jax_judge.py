"""Runs the programs of jax_programs/ in the environment that has JAX, Flax, optax and Orbax."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.command import listing

PYTHON = Path(sys.prefix, "jax/bin/python")
PROGRAMS = Path(__file__).parent / "jax_programs"


def run_in_jax(program, folder, *arguments):
    """Starting JAX takes seconds, so one program does the work of many tests."""
    environment = os.environ | {
        "PYTHONPATH": "",
        "JAX_PLATFORMS": "cpu",
        "XLA_FLAGS": "--xla_force_host_platform_device_count=8",
    }
    command = [PYTHON, "-B", PROGRAMS / f"{program}.py", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]


def expected(path):
    """The dtype, shape and digest of each array that a program saved at this path."""
    return json.loads(Path(f"{path}.expected").read_text())


def found(path):
    """The same, as tensorgraft reads it."""
    tensors = listing(path, "--sha256")
    return {name: [one["dtype"], one["shape"], one["sha256"]] for name, one in tensors.items()}
