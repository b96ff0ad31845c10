"""Plain HDF5 files, with h5py as the judge."""

import hashlib
import os

import h5py
import numpy as np
import pytest

import tensorgraft as tg
from support.arrays import counting
from support.command import error_of, listing, run, run_json

each_version = pytest.mark.parametrize("version", ["earliest", "v108", "v110", "latest"])


def assert_reads_as_h5py(path="m.h5"):
    expected = {}

    def add(name, item):
        if isinstance(item, h5py.Dataset):
            array = item[()].astype(item.dtype.newbyteorder("="))
            expected[name] = [array.dtype.name, list(array.shape), digest(array)]

    with h5py.File(path) as file:
        file.visititems(add)
    found = listing(path, "--sha256")
    assert {k: [v["dtype"], v["shape"], v["sha256"]] for k, v in found.items()} == expected


def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()


@each_version
def test_dtypes_in_both_byte_orders(version):
    codes = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
    with h5py.File("m.h5", "w", libver=version) as file:
        for code in codes:
            for order in "<>":
                file[f"{order}/{code}"] = counting(3, 2).astype(order + code)
        file["scalar"], file["empty"] = 1.5, np.zeros((0, 3))
        file["named"] = np.dtype("f4")
        file.create_dataset("of_named", data=counting(3), dtype=file["named"])
        file.create_dataset("unwritten", (2, 3), ">f4", fillvalue=2.5)
    assert_reads_as_h5py()


@each_version
@pytest.mark.parametrize("track_order", [False, True])
def test_large_groups_and_many_attributes(version, track_order):
    with h5py.File("m.h5", "w", libver=version, track_order=track_order) as file:
        for i in range(4000):
            file[f"größe_{i}_{'x' * (i % 300)}"] = np.int32(i)
        file["n" * 6000] = 1
        for i in range(40):
            file.attrs[f"note_{i}"] = "text" * 100 * i
    assert_reads_as_h5py()


@each_version
@pytest.mark.parametrize(
    "filters",
    [
        {},
        {"compression": "gzip"},
        {"compression": "gzip", "shuffle": True, "fletcher32": True},
        {"fletcher32": True},
    ],
    ids=["plain", "gzip", "all", "fletcher"],
)
def test_every_index_of_chunks(version, filters):
    values = np.random.default_rng(0).integers(0, 99, (83, 65)).astype("i2")
    with h5py.File("m.h5", "w", libver=version) as file:
        for i, most in enumerate([(83, 65), (90, 77), (None, 70), (83, None), (None, None)]):
            for chunks in [(83, 65), (9, 7), (1, 2)]:
                options = {"chunks": chunks, "maxshape": most, **filters}
                file.create_dataset(f"full{i}{chunks}", data=values, **options)
                holes = file.create_dataset(
                    f"holes{i}{chunks}", (83, 65), "i2", fillvalue=7, **options
                )
                holes[70:75, 3:9] = values[:5, :6]
                file.create_dataset(f"shrunk{i}{chunks}", data=values, **options).resize((20, 30))
        file.create_dataset("odd", data=values[0].astype("u1"), chunks=(5,), **filters)
    assert_reads_as_h5py()


def test_an_extensible_index_with_pages():
    with h5py.File("m.h5", "w", libver="latest") as file:
        rows = file.create_dataset("rows", (400_000,), "u1", chunks=(1,), maxshape=(None,))
        for start in [0, 5_000, 140_000, 399_000]:
            rows[start : start + 1000] = np.arange(1000) % 251
    assert_reads_as_h5py()


def test_a_user_block():
    with h5py.File("m.h5", "w", userblock_size=4096) as file:
        file["w"] = counting(3, 2)
    assert_reads_as_h5py()


def test_links():
    with h5py.File("m.h5", "w") as file:
        file["a/w"] = counting(3)
        file["again"], file["a/loop"] = file["a/w"], file["a"]
        file["soft"], file["outside"] = h5py.SoftLink("/a/w"), h5py.ExternalLink("other.h5", "/w")
        file["words"] = "text"
    done = run("ls", "m.h5")
    assert "'words'" in done.stderr
    assert sorted(listing("m.h5")) == ["a/w", "again"]
    run("convert", "m.h5", "m.safetensors", "--ties", "record")
    assert len(listing("m.safetensors")) == 1


def test_values_in_other_files_are_never_read():
    counting(4).tofile("secret")
    with h5py.File("m.h5", "w") as file:
        file.create_dataset("w", (4,), "f4", external=[("secret", 0, 16)])
    assert "other files" in run("ls", "m.h5").stderr
    assert "no values" in error_of("convert", "m.h5", "m.npz")


def test_another_compression_is_named():
    with h5py.File("m.h5", "w") as file:
        file.create_dataset("w", data=np.zeros(1000), compression="lzf")
    assert list(listing("m.h5")) == ["w"]
    assert "filter 32000" in error_of("convert", "m.h5", "m.npz")


def test_groups_that_repeat_without_end_are_refused():
    with h5py.File("m.h5", "w") as file:
        file["0/w"] = 1
        for i in range(1, 40):
            file[f"{i}/a"] = file[f"{i}/b"] = file[str(i - 1)]
    assert "far more than the file holds" in error_of("ls", "m.h5")


def test_a_huge_unwritten_dataset_is_only_sliced():
    with h5py.File("m.h5", "w") as file:
        file.create_dataset("w", (1 << 30, 1 << 20), "f4", chunks=(8, 8), fillvalue=3)[5, 5] = 1
    assert tg.open("m.h5")["w"][5, 4:6].tolist() == [3, 1]
    assert "too large" in error_of("stats", "m.h5")


def test_a_short_file_is_salvaged():
    with h5py.File("m.h5", "w") as file:
        file["a"], file["b"] = counting(1000), counting(2000)
    os.truncate("m.h5", os.path.getsize("m.h5") - 100)
    assert all(text in error_of("ls", "m.h5") for text in ["truncated", "'b'", "--salvage"])
    run("convert", "m.h5", "m.npz", "--salvage", code=(0, 1))
    assert list(np.load("m.npz")) == ["a"]


def test_a_graft_keeps_all_else_of_the_file():
    np.savez("old.npz", w=counting(3, 2))
    for name, options in [("new.h5", {}), ("packed.h5", {"compression": "gzip"})]:
        with h5py.File(name, "w", libver="latest") as file:
            file.create_dataset("w", data=np.zeros((3, 2), "f2"), **options).attrs["unit"] = "m"
    assert run_json("graft", "old.npz", "--into", "new.h5", "-o", "out.h5")["ok"]
    with h5py.File("out.h5") as file:
        assert (file["w"][()].tolist(), file["w"].attrs["unit"]) == (counting(3, 2).tolist(), "m")
    assert "without chunks" in error_of("graft", "old.npz", "--into", "packed.h5", "-o", "x.h5")


def test_a_chunk_too_large_for_memory_is_checked_to_its_end():
    values = np.random.default_rng(0).integers(0, 256, 200_000, dtype="u1")
    with h5py.File("m.h5", "w") as file:
        options = {"chunks": (65 << 20,), "maxshape": (None,), "compression": "gzip"}
        start = file.create_dataset("w", data=values, **options).id.get_chunk_info(0).byte_offset
    assert_reads_as_h5py()
    # Deflate stores random bytes as they are, so only the checksum shows the change.
    with open("m.h5", "r+b") as file:
        file.seek(start + 1000)
        byte = file.read(1)[0]
        file.seek(start + 1000)
        file.write(bytes([byte ^ 1]))
    assert "compressed data is damaged" in error_of("convert", "m.h5", "m.safetensors")
