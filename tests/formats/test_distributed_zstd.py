"""Distributed checkpoints that torch's ZStandard extension has compressed."""

import pickle
from pathlib import Path

import pytest
import torch
import zstandard
from safetensors.torch import load_file

import tensorgraft as tg
from support import distributed
from support.command import error_of, run
from support.distributed import assert_same

DATA = Path("d/__0_0.distcp")


def replace_stream(change, **fields):
    """Changes the stream of a folder's only item."""
    DATA.write_bytes(change(DATA.read_bytes()))
    metadata = distributed.metadata("d")
    [info] = metadata.storage_data.values()
    vars(info).update(fields, length=DATA.stat().st_size)
    Path("d/.metadata").write_bytes(pickle.dumps(metadata))


def decoded(stream):
    return zstandard.ZstdDecompressor().stream_reader(stream).read()


@pytest.mark.parametrize("memory", ["64MiB", "16KiB"])
def test_tensors_and_values(memory):
    # The sizes lie around those at which an archive's two ends part.
    model = {str(size): torch.randn(size) for size in (0, 5, 32_500, 32_768, 65_400, 100_000)}
    model |= {"zeros": torch.zeros(3000, 1000), "view": torch.randn(300, 400).T}
    state = {"model": model, "step": 7, "order": [0] * 100_000}
    distributed.save(state, "d", zstd=True)
    assert DATA.stat().st_size < 2 << 20
    run("convert", "d", "out.pt", "--max-memory", memory)
    assert_same(torch.load("out.pt"), state)
    run("verify", "d", "--max-memory", memory)


def test_reading_out_of_order():
    table = torch.randn(700, 300)
    distributed.save({"w": table}, "d", zstd=True)
    run("convert", "d", "t.safetensors", "--transpose", "w", "--max-memory", "64KiB")
    assert torch.equal(load_file("t.safetensors")["w"], table.T)
    lazy = tg.open("d")["w"]
    for row in 650, 3:
        assert lazy[row].tolist() == table[row].tolist()


def test_several_frames():
    table = torch.randn(1000)
    distributed.save({"w": table}, "d", zstd=True)
    replace_stream(
        lambda old: b"".join(map(zstandard.compress, (decoded(old)[:99], decoded(old)[99:])))
    )
    assert tg.load("d")["w"].tolist() == table.tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda old: old[:-9], "cut short"),
        (lambda old: old[4:], "zstd data is damaged"),
        (lambda old: zstandard.compress(decoded(old).replace(b"\x80\x3f", b"\0\0", 1)), "checksum"),
        (lambda old: old + zstandard.compress(bytes(3 << 20)), "expands"),
        (lambda old: old[:5] + b"\x88" + old[6:], "window"),
    ],
)
def test_damage(change, message):
    distributed.save({"w": torch.ones(100_000)}, "d", zstd=True)
    replace_stream(change)
    error = error_of("convert", "d", "out.safetensors")
    assert message in error
    assert DATA.name in error


@pytest.mark.parametrize("to", ["torch", "dcp"])
def test_values_that_together_expand_too_far(to):
    distributed.save(dict.fromkeys("abc", "x" * (1 << 20)), "d", zstd=True)
    assert "expands" in error_of("convert", "d", "out", "--to", to)


def test_a_missing_file_and_an_unknown_transform_are_named():
    distributed.save({"w": torch.ones(2)}, "d", zstd=True)
    replace_stream(bytes, transform_descriptors=["stream.zstd/10"])
    assert "stream.zstd/10" in error_of("ls", "d")
    DATA.unlink()
    assert DATA.name in error_of("ls", "d")
