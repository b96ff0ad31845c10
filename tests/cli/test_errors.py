"""With --json, a program gets every error on stdout."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from support.command import run, run_json


@pytest.fixture(autouse=True)
def model(in_temporary_directory):
    save_file({"w": np.ones((2, 2), np.float32)}, "a.safetensors")


@pytest.mark.parametrize(
    ("words", "kind", "file", "part"),
    [
        ("ls absent.pt", "not_found", "absent.pt", "absent.pt"),
        ("ls a.safetensors --shaa256", "invalid_argument", None, "--sha256"),
        ("lss a.safetensors", "invalid_argument", None, "unknown command"),
        ("convert a.safetensors", "invalid_argument", None, "DST is missing"),
        ("convert a.safetensors a.safetensors", "already_exists", "a.safetensors", "--force"),
        ("convert a.safetensors b.pt --accept pice", "invalid_argument", None, "piece"),
        ("average a.safetensors -o b.pt --accept all=*", "invalid_argument", None, "companion"),
        (
            "embeddings export a.safetensors e --table w --accept x",
            "invalid_argument",
            None,
            "kinds",
        ),
    ],
)
def test_an_error_is_json(words, kind, file, part):
    found = run_json(*words.split(), code=2)
    message = found["error"].pop("message")
    assert found == {"ok": False, "error": {"kind": kind, "file": file, "tensor": None}}
    assert part in message
    plain = run(*words.split(), code=2)
    assert (plain.stdout, plain.stderr) == ("", f"error: {message}\n")


def test_a_misplaced_password_stays_out_of_the_json():
    done = run("ls", "a.safetensors", "redis://user:secret@127.0.0.1", "--json", code=2)
    assert "127.0.0.1" in done.stdout
    assert "secret" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    "words",
    [
        "convert a.safetensors b.pt",
        "convert a.safetensors b.pt --dry-run --accept piece",
        "average a.safetensors a.safetensors -o b.pt",
        "embeddings export a.safetensors tables --table w",
    ],
)
def test_ordinary_work_has_an_empty_audit(words):
    found = run_json(*words.split())
    assert [found[key] for key in ("ok", "checks", "suggestions", "choices")] == [True, [], [], []]
