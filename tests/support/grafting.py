"""Grafts a checkpoint `old` into a checkpoint `new`, with TensorFlow on both ends."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from support import tf_judge
from support.command import run


@dataclass
class Outcome:
    report: dict
    stderr: str
    values: dict | None

    @property
    def statuses(self):
        return {tensor["name"]: tensor["status"] for tensor in self.report["tensors"]}


def prepare(old, new, name_map=None):
    tf_judge.save("old", old)
    tf_judge.save("new", new)
    if name_map is not None:
        Path("map").write_text(name_map)


def graft(flags="", *, into="new", code=0):
    """Writes out/m, and asserts that a graft which fails leaves nothing behind."""
    words = ["old", "--into", into, "-o", "out/m", "--force", "--json", *shlex.split(flags)]
    existed = Path("out").exists()
    done = run("graft", *words, code=code)
    assert Path("out").exists() == (existed or code == 0)
    values = tf_judge.load("out/m") if code == 0 else None
    return Outcome(json.loads(done.stdout or "{}"), done.stderr, values)


def with_adam(weights):
    """Adds slots whose values tell which variable they belong to."""
    slots = {f"{name}/Adam": array + 100 for name, array in weights.items()}
    return weights | slots
