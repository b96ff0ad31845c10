"""What every output gets from the one runner, and what a crash of an earlier release has left."""

from pathlib import Path

import numpy as np
import pytest

import tensorgraft as tg
from support.command import run
from support.disk import snapshot


def table(value):
    return {"w": np.full((3, 2), value, np.float32)}


def export(value, **options):
    return tg.embeddings.export(tg.open(table(value)), "out", table="w", **options)


@pytest.mark.parametrize("changed", ["manifest.json", "0.rows.npy"])
def test_an_export_keeps_what_another_program_wrote_meanwhile(changed):
    export(1)
    expected = snapshot("out") | {changed: b"theirs"}
    written = []

    def interfere(*progress):
        if not written:
            written.append(Path("out", changed).write_bytes(b"theirs"))

    with pytest.raises(tg.AlreadyExistsError, match="another program changed it"):
        export(2, force=True, progress=interfere)
    assert snapshot("out") == expected
    assert sorted(path.name for path in Path("out").iterdir()) == sorted(expected)


def test_a_journal_of_the_first_release_is_rolled_back():
    """The crash came after the new data had moved in, and before the new index did."""
    index, data = "model.index", "model.data-00000-of-00001"
    tg.save(table(1), "old/model", to="tf")
    tg.save(table(2), "new/model", to="tf")
    staging = Path("run/.model.tensorgraft")
    staging.mkdir(parents=True)
    Path("new", data).rename(Path("run", data))
    for version in ("old", "new"):
        Path(version, "checkpoint").unlink()
        Path(version).rename(staging / version)
    (staging / "journal").write_text(f"o{index}\0o{data}\0d{data}\0i{index}\0")

    done = run("convert", "run/model", "run/model", "--rename", "w", "v", "--force")
    assert "cleared up after an earlier write" in done.stderr
    assert np.array_equal(tg.load("run/model")["v"], table(1)["w"])
    assert not staging.exists()
