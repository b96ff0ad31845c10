"""Checkpoints inside tar, zip and gzip files."""

import gzip
import itertools
import json
import os
import subprocess
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save

import tensorgraft as tg
from support import tf_judge
from support.archive_samples import ARRAYS, torch_bytes, write_tar, write_zip, written
from support.arrays import assert_reads_as, assert_same, counting
from support.command import error_of, listing, run, run_json
from support.proxy import HOST
from support.remote_files import web_server

PACKERS = {
    "tar": lambda files: write_tar("m.tar", files),
    "tar.gz": lambda files: write_tar("m.tar.gz", files, "w:gz"),
    "stored": lambda files: write_zip("m.zip", files),
    "deflated": lambda files: write_zip("m.zip", files, zipfile.ZIP_DEFLATED),
}
each_packer = pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
CONFIG = json.dumps({"architectures": ["GPT2LMHeadModel"]}).encode()


def compressible(count=4, size=3 << 20):
    """Deflate codes these with many back references, which an access point must restore."""
    random = np.random.default_rng(0)
    return {f"t{i}": random.integers(4, size=size + i, dtype=np.uint8) for i in range(count)}


def flip(path, near):
    content = bytearray(Path(path).read_bytes())
    content[content.index(near) if isinstance(near, bytes) else near] ^= 1
    Path(path).write_bytes(content)


def bytes_read_by(work):
    def total():
        return int(Path("/proc/self/io").read_text().split()[1])

    before = total()
    work()
    return total() - before


@each_packer
def test_one_checkpoint_among_other_files(pack):
    for content in save(ARRAYS), torch_bytes(ARRAYS):
        files = {"./top/weights": content, "./top/a.yaml": b"a: 1", "__MACOSX/top/._a": b"a"}
        assert_reads_as(pack(files | {"._top": b"a"}), ARRAYS)


@each_packer
def test_a_model_folder_keeps_its_side_files(pack):
    index = {"weight_map": {name: f"{name}.safetensors" for name in ARRAYS}}
    sides = {"config.json": CONFIG, "tokenizer.json": b'{"model": {"vocab": {"a": 0}}}'}
    files = sides | {f"{name}.safetensors": save({name: ARRAYS[name]}) for name in ARRAYS}
    files["model.safetensors.index.json"] = json.dumps(index).encode()
    path = pack({f"gpt/{name}": content for name, content in files.items()})
    run("convert", path, "out/")
    assert_same(load_file("out/model.safetensors"), ARRAYS)
    assert {name: Path("out", name).read_bytes() for name in sides} == sides

    files["tokenizer.json"] = sides["tokenizer.json"][:-3]
    assert "tokenizer.json" in run("verify", pack(files), code=1).stdout


@each_packer
@pytest.mark.parametrize("prefix", ["model.ckpt-3", "variables/variables"])
def test_tensorflow(pack, prefix):
    arrays = ARRAYS | {"words": np.array([b"a", b"bc"], object)}
    os.makedirs("saved/variables")
    tf_judge.save(f"saved/{prefix}", arrays)
    files = {str(file): file.read_bytes() for file in Path("saved").rglob("*") if file.is_file()}
    assert_reads_as(pack(files), arrays)


@pytest.mark.parametrize("dialect", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_in_each_dialect_of_tar(dialect):
    name = "a" * 90 + "/é" + "b" * 80
    write_tar("m.tar", {name: save(ARRAYS)}, dialect=dialect)
    assert_reads_as(f"m.tar/{name}", ARRAYS)


def test_what_the_tar_program_writes():
    os.makedirs("top/blobs")
    written("top/blobs/1", save(ARRAYS))
    os.link("top/blobs/1", "top/blobs/2")
    os.symlink("blobs/../blobs/2", "top/model.safetensors")
    for dialect in "v7", "gnu", "posix":
        subprocess.run(["tar", "-cf", "m.tar", "--sort=name", "-H", dialect, "top"], check=True)
        assert_reads_as("m.tar", ARRAYS)


def test_several_checkpoints_are_chosen_by_path():
    write_zip("m.zip", {"a.safetensors": save(ARRAYS), "b.pt": torch_bytes({"c": counting(2)})})
    assert "'a.safetensors'" in error_of("ls", "m.zip")
    assert list(listing("m.zip/b.pt")) == ["c"]
    assert "Did you mean 'b.pt'" in error_of("ls", "m.zip/b.pth")
    assert "holds no checkpoint" in error_of("ls", write_zip("m.zip", {"a": b"a", "b": b"b"}))


def test_a_folder_prefers_any_other_checkpoint():
    os.makedirs("run")
    written("run/m.gz", gzip.compress(save({"c": counting(2)})))
    assert list(listing("run")) == ["c"]
    written("run/m.safetensors", save(ARRAYS))
    assert_reads_as("run", ARRAYS)


@pytest.mark.parametrize("target", ["../secret", "a/../../secret", "ABSOLUTE", "m"])
def test_nothing_leads_outside(target):
    written("secret", save(ARRAYS))
    target = target.replace("ABSOLUTE", str(Path("secret").resolve()))
    write_tar("m.tar", {"m": target, "../secret": save(ARRAYS)})
    assert "no such file" in error_of("ls", "m.tar")
    assert "no such file" in error_of("ls", "m.tar/../secret")


def test_a_private_archive_gives_a_private_output():
    os.chmod(write_tar("m.tar.gz", {"m": save(ARRAYS)}, "w:gz"), 0o600)
    run("convert", "m.tar.gz", "out.safetensors", umask=0o022)
    assert os.stat("out.safetensors").st_mode & 0o077 == 0


def test_an_output_never_replaces_the_archive():
    before = Path(write_tar("m.pt", {"m.ckpt": torch_bytes(ARRAYS), "a.yaml": b"a"})).read_bytes()
    assert "replace the archive" in error_of("convert", "m.pt", "m.pt", "--force")
    assert Path("m.pt").read_bytes() == before
    assert "*.nemo would hold the torch format" in error_of("convert", "m.pt", "out.nemo")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_the_crc_of_a_member_covers_what_a_job_does_not_need(method):
    arrays = compressible(3, 1 << 20)
    write_zip("m.zip", {"m.safetensors": save(arrays)}, method)
    assert run_json("verify", "m.zip")["checkpoints"][0]["checksums"]
    flip("m.zip", os.path.getsize("m.zip") - 1000)
    assert list(listing("m.zip")) == list(arrays)
    assert "damaged" in error_of("convert", "m.zip", "out.safetensors", "--keep", "t0")
    assert "No tensor is intact" in error_of("convert", "m.zip", "out.safetensors", "--salvage")
    assert not Path("out.safetensors").exists()
    with pytest.raises(tg.Error, match="damaged"):
        tg.open("m.zip")["t0"].numpy()


def test_a_view_of_a_stored_member_is_checked():
    write_zip("m.zip", {"m.safetensors": save(ARRAYS)})
    assert_same({name: tensor.view() for name, tensor in tg.open("m.zip").items()}, ARRAYS)
    write_zip("large.zip", {"m.safetensors": save(compressible(2, 1 << 12))})
    flip("large.zip", os.path.getsize("large.zip") - 1000)
    with pytest.raises(tg.Error, match="damaged"):
        tg.open("large.zip")["t0"].view()


def test_a_damaged_side_file_is_not_copied():
    files = {"model.safetensors": save(ARRAYS), "config.json": CONFIG, "vocab.txt": b"one\ntwo"}
    flip(write_zip("m.zip", files), b"two")
    assert "m.zip/vocab.txt: checksum mismatch" in error_of("convert", "m.zip", "out/")


def test_the_crc_of_gzip():
    flip(written("m.gz", gzip.compress(save(ARRAYS), compresslevel=0)), ARRAYS["w"].tobytes())
    assert "compressed data is damaged" in error_of("ls", "m.gz")


@pytest.mark.parametrize("kind", ["tar", "tar.gz"])
def test_what_precedes_a_cut_is_salvaged(kind):
    arrays = compressible(2, 1 << 16)
    path = PACKERS[kind]({"m.safetensors": save(arrays)})
    os.truncate(path, os.path.getsize(path) * 3 // 4)
    assert all(text in error_of("ls", path) for text in ["truncated", "1 tensor, 't1'"])
    run("convert", path, "out.safetensors", "--salvage", code=1)
    assert_same(load_file("out.safetensors"), {"t0": arrays["t0"]})


def test_a_tar_that_lacks_later_files():
    write_tar("m.tar", {"model.safetensors": save(ARRAYS), "config.json": CONFIG})
    flip("m.tar", b"config.json")
    assert "fails its checksum" in error_of("ls", "m.tar")
    os.truncate("m.tar", 1024)
    assert "may lack files" in error_of("ls", "m.tar")


def test_a_stored_member_is_read_once_and_listed_from_its_header():
    arrays = compressible()
    size = os.path.getsize(write_zip("m.zip", {"m.safetensors": save(arrays)}))
    assert bytes_read_by(lambda: tg.open("m.zip")) < size / 100
    assert bytes_read_by(lambda: tg.open("m.zip").save("out.safetensors")) < 1.02 * size
    checkpoint = tg.open("m.zip")
    assert bytes_read_by(lambda: [checkpoint[name].numpy() for name in arrays]) < 2 * size


@pytest.mark.parametrize("kind", ["tar", "stored"])
def test_over_http(kind):
    arrays = compressible()
    path = PACKERS[kind]({"a.yaml": b"a", "m.pt": torch_bytes(arrays)})
    asked = []

    def admits(request):
        start, _, end = request.headers.get("Range", "bytes=0-0")[6:].partition("-")
        asked.append(int(end) - int(start))
        return True

    with web_server(admits) as port:
        checkpoint = tg.open(f"http://{HOST}:{port}/{path}")
        assert sum(asked) < 200_000
        checkpoint.save("out.safetensors")
    assert sum(asked) < 1.1 * os.path.getsize(path)
    assert_same(load_file("out.safetensors"), arrays)


def in_several_members(content):
    cuts = [0, 5, 1 << 20, 3_000_000, 3_000_000, 9_500_000, len(content)]
    return b"".join(gzip.compress(content[a:b], 1) for a, b in itertools.pairwise(cuts))


@pytest.mark.parametrize("compress", [in_several_members, lambda data: zlib.compress(data, 1)])
def test_compressed_bytes_in_any_order(compress):
    """The file has more chunks than stay in memory."""
    arrays = compressible(6)
    size = os.path.getsize(written("m.gz", compress(save(arrays))))
    run("convert", "m.gz", "out.safetensors", "--threads", "8")
    assert_same(load_file("out.safetensors"), arrays)

    checkpoint, random = tg.open("m.gz"), np.random.default_rng(0)

    def read_at_random():
        for name in random.choice(list(arrays), 1000):
            start = int(random.integers(3 << 20))
            assert (checkpoint[name][start : start + 9] == arrays[name][start : start + 9]).all()

    assert bytes_read_by(read_at_random) < 10 * size


def test_limits():
    content = save(ARRAYS)
    for _ in range(6):
        content = gzip.compress(content)
    assert "too many archives" in error_of("ls", written("m.gz", content))

    zeros = gzip.compress(bytes(1 << 20)) * 400
    assert "compressed twice" in error_of("ls", written("m.gz", gzip.compress(zeros)))

    header = tarfile.TarInfo("a").tobuf()
    assert "list of members" in error_of("ls", written("m.gz", gzip.compress(header * 100_000, 1)))

    padded = (10 << 20).to_bytes(8, "little") + b"{}".ljust(10 << 20)
    assert "into memory" in error_of("ls", written("m.gz", gzip.compress(padded)))
