"""Exports by the real program, and redis-py as the judge of what they leave."""

import contextlib
import json
import shlex
import subprocess
from pathlib import Path

import numpy as np

from support import tf_judge
from support.arrays import counting
from support.command import PROGRAM, run, run_json
from support.servers import Gate

USERS = "input_layer/user_id_embedding"
WEIGHTS = f"{USERS}/embedding_weights"


def save_users(prefix, rows, start=1):
    """A checkpoint with one table of 16 columns in three parts. Returns its rows."""
    values = counting(rows, 16, start=start)
    tf_judge.save(prefix, {WEIGHTS: tf_judge.by_rows(values, 3)})
    return values


def export(path, url, *flags):
    return run_json("embeddings", "export", path, url, *flags)


def tables_in(path, *flags):
    return {one["name"]: one for one in run_json("embeddings", "ls", path, *flags)["tables"]}


def exported(path, *flags):
    """The ids and rows of each table."""
    export(path, "out", "--force", "--no-sync", *flags)
    return {
        table["name"]: (np.load(f"out/{table['ids_file']}"), np.load(f"out/{table['rows_file']}"))
        for table in json.loads(Path("out/manifest.json").read_text())["tables"]
    }


def failure_of(*words):
    return run("embeddings", *words, code=2).stderr


def checks_of(path, url, *flags):
    """The kind and the tables of each check that stops an export."""
    report = run_json("embeddings", "export", path, url, *flags, code=1)
    return [(check["kind"], check["tensors"]) for check in report["checks"]]


def export_by_choice(path, url, *flags, option=0):
    """Exports with the flags of one answer to the choice that a first try offers."""
    [choice] = run_json("embeddings", "export", path, url, *flags, code=1)["choices"]
    return export(path, url, *flags, *shlex.split(" ".join(choice["options"][option]["flags"])))


def states(url, *flags):
    found = run_json("embeddings", "versions", url, *flags)["versions"]
    return {one["version"]: "live" if one["live"] else one["state"] for one in found}


def manifest_of(db, prefix="tg"):
    return json.loads(db.get(f"{prefix}:{db.get(f'{prefix}:current').decode()}:manifest"))


def read_table(db, name, ids=None, prefix="tg"):
    """Rows of the live version, by the documented layout."""
    manifest = manifest_of(db, prefix)
    [table] = [table for table in manifest["tables"] if table["name"] == name]
    stem = f"{prefix}:{manifest['version']}:{table['id']}:"
    if table["layout"] == "blocks":
        keys = [f"{stem}b{n}" for n in range(-(-table["rows"] // table["rows_per_key"]))]
    else:
        keys = [f"{stem}{n}" for n in (range(table["rows"]) if ids is None else ids)]
    values = getattr(db, "mget_nonatomic", db.mget)(keys)
    return np.frombuffer(b"".join(values), table["dtype"]).reshape(-1, table["dim"])


def assert_live(db, version, rows):
    assert db.get("tg:current") == version.encode()
    np.testing.assert_array_equal(read_table(db, USERS), rows, strict=True)


@contextlib.contextmanager
def running_export(path, url, *flags):
    command = [PROGRAM, "embeddings", "export", path, url, *flags]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, code):
    """Its error output, after asserting its exit code."""
    _, errors = process.communicate(timeout=120)
    assert process.returncode == code, errors
    return errors


@contextlib.contextmanager
def held_export(path, server, *flags):
    """An export that has sent 2 MB, and goes on once the gate is opened."""
    with (
        Gate(server, 2_000_000) as gate,
        running_export(path, gate.url, "--threads", "1", *flags) as process,
    ):
        assert gate.reached.wait(60)
        yield process, gate
