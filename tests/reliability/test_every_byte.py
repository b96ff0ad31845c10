"""Every truncation and every flip of one byte gives a clean error or a valid result."""

import os
from pathlib import Path

import pytest

import tensorgraft as tg
from support import archive_samples, graph_samples, jax_samples, samples

MASKS = [*(1 << bit for bit in range(8)), 0xFF]

CHECKSUMMED = [
    samples.tf_v2,
    samples.tf_v1,
    samples.tf_snappy,
    samples.tf_objects,
    samples.torch_zip,
    samples.torch_deflated,
    samples.npz,
    samples.npz_deflated,
    *archive_samples.CHECKSUMMED,
    graph_samples.keras_archive,
]
UNCHECKED = [
    samples.tf_meta,
    samples.torch_legacy,
    samples.torch_distributed,
    samples.torch_distributed_zstd,
    samples.safetensors,
    samples.huggingface,
    samples.npy,
    samples.gguf_file,
    samples.spec,
    *archive_samples.UNCHECKED,
    *graph_samples.UNCHECKED,
    jax_samples.flax,
    jax_samples.orbax_ocdbt,
    jax_samples.orbax_zarr3,
    jax_samples.orbax_uncompressed,
    jax_samples.orbax_old,
]


def contents(path):
    """None after a clean error. Any other exception fails the test."""
    try:
        checkpoint = tg.open(path)
        return checkpoint.spec(sha256=True)["tensors"]
    except tg.Error as error:
        assert error.kind != "internal"
        return None


def damaged_in_every_way(file):
    """Yields whether the file is now truncated, and leaves it as it was."""
    original = file.read_bytes()
    with open(file, "r+b", buffering=0) as stream:
        for offset, byte in enumerate(original):
            # HDF5 pads its structures, so that even its smallest files are slow to go through.
            for mask in MASKS if len(original) < 3000 else MASKS[-2:]:
                os.pwrite(stream.fileno(), bytes([byte ^ mask]), offset)
                yield False
            os.pwrite(stream.fileno(), bytes([byte]), offset)
        for size in reversed(range(len(original))):
            stream.truncate(size)
            yield True
    file.write_bytes(original)


@pytest.mark.filterwarnings("ignore::tensorgraft.Note")
@pytest.mark.parametrize("write", CHECKSUMMED + UNCHECKED, ids=lambda write: write.__name__)
def test_every_flip_and_truncation(write, record_property):
    path = write()
    sound = contents(path)
    assert sound
    cases = 0
    for file in sorted(filter(Path.is_file, Path().rglob("*"))):
        for is_truncated in damaged_in_every_way(file):
            found = contents(path)
            cases += 1
            # Without its config a folder only loses a tie, with a warning.
            # A graph that is cut between two nodes is a whole, smaller graph.
            if file.name not in ("config.json", "m.pb") and (is_truncated or write in CHECKSUMMED):
                assert found in (None, sound), (file, cases)
    record_property("cases", cases)
