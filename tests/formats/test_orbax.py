"""Orbax checkpoints, as real Orbax and TensorStore write them."""

import json
import os
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest

import tensorgraft as tg
from support.command import error_of, listing, run, run_json
from support.jax_judge import expected, found, run_in_jax
from support.proxy import HOST
from support.remote_files import web_server
from support.tables import crc32c

LAYOUTS = ["ocdbt2", "ocdbt3", "files2", "files3", "raw", "inner", "deep", "old"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orbax")
    run_in_jax("orbax_files", folder)
    return folder


@pytest.fixture
def copy(files):
    return lambda name: Path(shutil.copytree(files / name, name))


def change_json(file, **members):
    file.write_text(json.dumps(json.loads(file.read_text()) | members))


def largest_file(folder):
    return max(filter(Path.is_file, folder.rglob("*")), key=lambda file: file.stat().st_size)


def sealed(magic, body):
    """An uncompressed OCDBT manifest or node."""
    start = b"\x0c\xdb" + magic + (len(body) + 18).to_bytes(8, "little") + b"\0\0" + body
    return start + crc32c(start).to_bytes(4, "little")


def write_manifest(folder, root, height=0, size=0):
    table = bytes([1, len(root), 0]) + root
    body = bytes(21) + table + bytes([1, 1, height, 0, 0, size])
    (folder / "manifest.ocdbt").write_bytes(sealed(b"\x3a\x2a", body))


@pytest.mark.parametrize("name", [*LAYOUTS, "large", "run", "items"])
def test_reads_what_orbax_wrote(files, name):
    assert found(files / name) == expected(files / name)
    assert run_json("verify", files / name)["ok"]


@pytest.mark.parametrize("path", ["run/10", "run/10/state", "run/10/state/_METADATA"])
def test_a_step_opens_by_any_of_its_paths(files, path):
    assert found(files / path) == expected(files / "run")


@pytest.mark.parametrize("name", ["ocdbt2", "files3", "raw", "inner"])
def test_slices_cross_chunks(files, name):
    both = np.arange(1, 1 + 64 * 2 * 48, dtype=np.float32).reshape(64, 2, 48)
    run("convert", files / name, "out.npz", "--keep", "both", "--slice", "both", "9:50:3,1:,20:30")
    np.testing.assert_array_equal(np.load("out.npz")["both"], both[9:50:3, 1:, 20:30])


@pytest.mark.parametrize("flags", [["--threads", 1], ["--threads", 5, "--max-memory", "2MiB"]])
def test_bands_of_chunks_give_the_same_bytes_on_any_threads(files, flags):
    run("convert", files / "large", "out.npz", *flags)
    assert found("out.npz") == expected(files / "large")


def test_python_reads_bands_whole_and_in_part(files):
    table = np.random.default_rng(0).integers(99, size=(2048, 1024), dtype=np.int32)
    checkpoint = tg.open(files / "large")
    np.testing.assert_array_equal(checkpoint["table"], table)
    np.testing.assert_array_equal(checkpoint["table"][300:1700, 5:], table[300:1700, 5:])


def test_an_array_of_many_columns_takes_little_memory(files):
    """Its rows need 200 decoders at once, which would take more than this limit."""
    limit = lambda: resource.setrlimit(resource.RLIMIT_DATA, (96 << 20, 96 << 20))  # noqa: E731
    run("convert", files / "wide", "out.safetensors", "--threads", 2, "--no-sync", preexec_fn=limit)
    assert found("out.safetensors") == expected(files / "wide")


@pytest.mark.parametrize("name", ["ocdbt2", "files3"])
def test_reads_over_http(files, name, monkeypatch):
    monkeypatch.chdir(files)
    with web_server() as port:
        tensors = tg.open(f"http://{HOST}:{port}/{name}/_METADATA").spec(sha256=True)["tensors"]
    assert {one["name"]: one["sha256"] for one in tensors} == {
        name: facts[2] for name, facts in expected(files / name).items()
    }


@pytest.mark.parametrize("name", ["large", "files3"])
def test_a_listing_reads_no_chunk(files, copy, name):
    file = largest_file(copy(name) / ("both/c" if name == "files3" else ""))
    file.write_bytes(bytes(file.stat().st_size))
    assert listing(name).keys() == expected(files / name).keys()
    assert "damaged" in error_of("ls", name, "--sha256")


def test_other_leaves_and_items_are_left_out_with_a_note(files):
    assert "no tensors, 'title'\n" in run("convert", files / "raw", "a.pt", "--drop", "int4").stderr
    assert "no tensors, 'notes'\n" in run("convert", files / "run", "b.pt").stderr


def test_a_leaf_of_a_type_of_the_programs_own_is_read_if_it_is_an_array(files, copy):
    metadata = copy("files2") / "_METADATA"
    metadata.write_text(metadata.read_text().replace('"string"', '"A"').replace("jax.Array", "B"))
    assert found("files2") == expected(files / "files2")


def test_nnx_state_has_its_roles(files):
    tensors = listing(files / "nnx")
    slot = tensors["optimizer/opt_state/0/nu/kernel/value"]
    assert (slot["role"], slot["variable"], slot["slot"]) == ("slot", "model/kernel/value", "0/nu")
    assert tensors["optimizer/opt_state/0/count/value"]["role"] == "optimizer"
    assert tensors["optimizer/step/value"]["role"] == "step"
    assert "--root model" in run("ls", files / "nnx").stderr


def test_an_unfinished_save_is_no_step(files, copy):
    for name in ["11.orbax-checkpoint-tmp", "12.orbax-checkpoint-tmp-1700000000"]:
        shutil.copytree(files / "run/9", f"other/{name}")
    assert "holds no checkpoint" in error_of("ls", "other")
    shutil.copytree("other", copy("run"), dirs_exist_ok=True)
    assert "run/10, the newest of 2 steps" in run("ls", "run").stderr
    assert "not marked this save as finished" in run("ls", "run/11.orbax-checkpoint-tmp").stderr


def test_a_step_of_an_old_version_has_no_mark(files, copy):
    (copy("run") / "10/_CHECKPOINT_METADATA").unlink()
    assert found("run") == expected(files / "run")


def test_a_run_that_moved_from_flax_files_to_orbax_opens_its_newest_step(files):
    for step in (2, 3):
        shutil.copytree(files / "run/10/state", f"run/checkpoint_{step}")
    shutil.copy(files / "old/checkpoint", "run/checkpoint_1")
    assert "checkpoint_3, the newest of 3 steps" in run("ls", "run").stderr


def test_numbered_folders_of_other_formats_are_no_steps(files):
    for rank in "01":
        run("convert", files / "run", f"ranks/{rank}/")
    assert "holds no checkpoint" in error_of("ls", "ranks")


def test_a_missing_item_is_damage(copy):
    shutil.rmtree(copy("items") / "mine_2/first")
    assert "first/_METADATA: this file of the checkpoint is missing" in error_of("ls", "items")


def test_a_missing_chunk_is_zeros_only_where_orbax_leaves_zeros_out(files, copy):
    (copy("files2") / "rows/1.0").unlink()
    assert "a chunk is missing" in error_of("ls", "files2")
    change_json(Path("files2/_METADATA"), store_array_data_equal_to_fill_value=False)
    assert "read as zeros" in run("convert", "files2", "out.npz", "--keep", "rows").stderr
    assert np.load("out.npz")["rows"][:, 0].tolist() == [1, 0, 13, 19, 25, 31, 37, 43]
    change_json(Path("files2/rows/.zarray"), fill_value=1)
    assert "a chunk is missing" in error_of("ls", "files2")


def test_salvage_rescues_the_arrays_that_are_whole(files, copy):
    shutil.rmtree(copy("files2") / "columns")
    os.truncate("files2/rows/2.0", 20)
    problems = run_json("verify", "files2", code=1)["problems"]
    assert {problem["tensor"] for problem in problems} == {"columns", "rows"}
    run("convert", "files2", "out.pt", "--salvage", "--drop", "int4", code=(0, 1))
    lost = expected(files / "files2").keys() - listing("out.pt").keys()
    assert lost == {"columns", "rows", "int4"}


def test_damage_to_a_database_is_named(copy):
    data = largest_file(copy("large"))
    os.truncate(data, data.stat().st_size // 2)
    assert "It lacks at least" in error_of("ls", "large")
    data.unlink()
    assert f"{data.name}: tensor 'table': this file" in error_of("ls", "large")
    manifest = Path("large/manifest.ocdbt")
    manifest.write_bytes(manifest.read_bytes()[:-4] + bytes(4))
    assert "a checksum does not match" in error_of("ls", "large")
    manifest.unlink()
    assert "manifest.ocdbt: this file of the checkpoint is missing" in error_of("ls", "large")


@pytest.mark.parametrize(
    "members, message",
    [
        ({"dtype": "<f2"}, "the zstd data is damaged"),
        ({"dtype": "<f8"}, "the zstd data is damaged"),
        ({"compressor": None}, "a chunk is truncated or damaged"),
        ({"compressor": {"id": "blosc"}}, "the codec 'blosc'"),
        ({"chunks": [0, 6]}, "cannot make up the shape"),
        ({"chunks": [1 << 20, 1 << 20]}, "far larger than it is"),
        ({"shape": [1 << 40, 6]}, "too many of its chunks are not stored"),
        (
            {"shape": [1 << 20, 1 << 20], "chunks": [1 << 20, 1 << 20], "dimension_separator": "/"},
            "too large to read whole",
        ),
    ],
)
def test_metadata_that_does_not_fit_the_chunks(copy, members, message):
    change_json(copy("files2") / "rows/.zarray", **members)
    change_json(Path("files2/_METADATA"), store_array_data_equal_to_fill_value=False)
    assert message in error_of("ls", "files2", "--sha256")


@pytest.mark.parametrize("path", ["../files2/rows", "/files2/rows"])
def test_no_path_leads_out_of_the_folder(copy, path):
    metadata = copy("files2") / "_METADATA"
    metadata.write_text(metadata.read_text().replace('"key": "rows"', f'"key": "{path}"'))
    assert "not within its folder" in error_of("ls", "files2")
    write_manifest(copy("ocdbt2"), path.encode())
    assert "not within its folder" in error_of("ls", "ocdbt2")


def test_a_node_cannot_be_its_own_child(copy):
    def node(size):
        return sealed(b"\x20\xde", b"\1" + b"\1\1\0n" + bytes([1, 0, 0, 0, 0, size, 0, 0, 0]))

    size = len(node(0))
    (copy("ocdbt2") / "n").write_bytes(node(size))
    write_manifest(Path("ocdbt2"), b"n", 1, size)
    assert "a node has two parents" in error_of("ls", "ocdbt2")
